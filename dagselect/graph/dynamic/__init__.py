"""Graphs of one period and its lags, unrolled over time."""
