"""Two-stage least squares, with inference that is robust to weak instruments."""
