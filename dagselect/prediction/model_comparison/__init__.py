"""Out-of-sample comparison of formulas and scikit-learn estimators."""
