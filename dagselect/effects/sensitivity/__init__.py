"""Sensitivity of an estimate to an unobserved confounder."""
