"""The output of `dagselect demo`: the attendance study, and the effect of a bad control."""

from dagselect.examples.graphs import attendance_dag
from dagselect.graph.dag import DAG
from dagselect.rendering.blocks import Block, Code, Heading, Paragraph, Table
from dagselect.study.audit import Audit
from dagselect.study.study import Study
from dagselect.utils.formatting import format_interval, format_list, format_number

BEST_PREDICTOR = "stndfnl ~ atndrte + ACT + termGPA"


def build_demo(study: Study) -> list[Block]:
    """Build the verdicts, the estimate and the audit of `BEST_PREDICTOR` for `attendance()`."""
    example = attendance_dag()
    audit = study.audit(BEST_PREDICTOR)
    assert isinstance(audit, Audit)
    fits = {"valid": audit.after, "invalid": audit.before}
    cells = [
        [
            format_list(fit.controls),
            status,
            format_number(fit.coef, signed=True),
            format_interval(*fit.ci),
        ]
        for status, fit in fits.items()
        if fit
    ]
    return [
        Heading(example.title, 1),
        Paragraph(example.story),
        Code(_format_edges(DAG(study.dag))),
        *study.controls().to_blocks(),
        Heading("The estimate"),
        *study.estimate().to_blocks(kept_out=False),
        Heading("What a bad control does"),
        Table(["OLS with", "by the graph", "estimate", "95% interval"], cells, "llrr"),
        Paragraph(
            f"{BEST_PREDICTOR} predicts the exam far better, and gives attendance the wrong sign. "
            f"{audit.advice}"
        ),
        Paragraph(
            "Next: `dagselect demo --report attendance.html` writes the full report, `dagselect "
            "lab` opens the tour, and `dagselect audit --help` shows how to check your own study."
        ),
    ]


def _format_edges(dag: DAG) -> str:
    lines = [f"{node} [latent]" for node in sorted(dag.latent)]
    for node in sorted(dag.nodes, key=lambda node: len(dag.ancestors(node))):
        if children := " ".join(dag.children(node)):
            lines.append(
                f"{node} -> {{{children}}}" if " " in children else f"{node} -> {children}"
            )
    return "\n".join(lines)
