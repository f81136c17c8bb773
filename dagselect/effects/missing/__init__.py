"""Missing values: complete cases, multiple imputation and censoring weights."""
