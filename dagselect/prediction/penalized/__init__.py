"""Least squares with a penalty on the size of the slopes."""
