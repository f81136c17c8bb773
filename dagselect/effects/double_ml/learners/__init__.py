"""Learners of the nuisance functions."""
