"""Auditing a regression against the graph."""

lazy from dagselect.study.audit.audit import audit_model, audit_models, run_audit
lazy from dagselect.study.audit.coefficients import CoefficientInterpretation
lazy from dagselect.study.audit.collection import AuditCollection
lazy from dagselect.study.audit.results import Audit

__all__ = [
    "Audit",
    "AuditCollection",
    "CoefficientInterpretation",
    "audit_model",
    "audit_models",
    "run_audit",
]
