"""Example graphs, each with its story, and one study on real data."""

lazy from dagselect.examples.example import Example
lazy from dagselect.examples.graphs import (
    attendance_dag,
    butterfly,
    catalogue,
    chain,
    collider,
    enlistment,
    fork,
    m_bias,
    nhefs_dag,
    obesity_paradox,
    school_quality_confounder,
    school_quality_mediator,
    training,
)
lazy from dagselect.examples.studies import attendance

__all__ = [
    "Example",
    "attendance",
    "attendance_dag",
    "butterfly",
    "catalogue",
    "chain",
    "collider",
    "enlistment",
    "fork",
    "m_bias",
    "nhefs_dag",
    "obesity_paradox",
    "school_quality_confounder",
    "school_quality_mediator",
    "training",
]
