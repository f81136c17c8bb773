"""Least squares, covariances and penalized solvers on arrays. Nothing here knows column names."""
