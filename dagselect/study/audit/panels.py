"""The addition of panel findings to an audit."""

from dataclasses import replace

from dagselect.study.audit.results import Audit
from dagselect.study.panel.effect_terms import EffectRewrite
from dagselect.study.panel.findings import compute_panel_findings


def add_panel_findings(audit: Audit, rewrite: EffectRewrite | None) -> Audit:
    """Add the findings. If `audit` is of the model in `rewrite`, show that model as written."""
    findings = compute_panel_findings(audit.assessment, audit.before, rewrite)
    audit = replace(
        audit,
        imputation=findings.imputation,
        notes=(*findings.notes, *audit.notes),
        warnings=tuple(dict.fromkeys([*audit.warnings, *findings.warnings])),
    )
    if rewrite is None:
        return audit
    assessment = replace(audit.assessment, specification=rewrite.original)
    summary, before = rewrite.original.fit_summary, audit.before
    row_count = summary.row_count + summary.singleton_count if summary else None
    if row_count and before and assessment.valid and row_count != before.n:
        obstacle = f"It was fitted on {row_count:,} rows, and the study has {before.n:,} for it."
        assessment = replace(assessment, valid=None, obstacles=(obstacle,))
    repair = audit.repair and replace(
        audit.repair, specification=rewrite.restore_terms(audit.repair.specification)
    )
    return replace(audit, assessment=assessment, repair=repair)
