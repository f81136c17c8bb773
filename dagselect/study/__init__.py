"""Analyses that combine a causal graph with data."""

lazy from dagselect.study.study import Study

__all__ = ["Study"]
