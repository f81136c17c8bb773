"""Structural breaks over time, and knots in a predictor."""
