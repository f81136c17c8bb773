"""Specification curves: the estimate under every subset of the controls."""

lazy from dagselect.study.curve.curve import compute_curve
lazy from dagselect.study.curve.results import SpecificationCurve

__all__ = ["SpecificationCurve", "compute_curve"]
