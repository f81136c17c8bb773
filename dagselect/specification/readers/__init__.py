"""Readers that convert text and fitted models to a `Specification`. None runs user code."""
