"""Design matrices, folds and cross-validation: the only step from variables to arrays."""
