"""Tests and comparisons of functional form."""
