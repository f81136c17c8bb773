"""Estimators and diagnostics for panels with unit and period effects."""
