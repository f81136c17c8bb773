"""Inference after the lasso has selected controls."""
