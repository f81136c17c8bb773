"""The matching of a graph's name patterns against the columns of a study's data."""

from collections.abc import Iterable

from dagselect.data.sources import DataSource
from dagselect.graph import DAG


def match_data_columns(dag: DAG, source: DataSource, reserved_columns: Iterable[str]) -> DAG:
    """Expand the patterns of `dag`. A reserved column is a variable only if `dag` names it.

    The reserved columns are those of the sampling design, and those that measure another node.
    """
    named = [node for node in dag.nodes if node not in {*dag.patterns, *dag.latent, *dag.selected}]
    excluded = set(reserved_columns).difference(named)
    columns = source.get_column_names(named)
    return dag.match_columns(column for column in columns if column not in excluded)
