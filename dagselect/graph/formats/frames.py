"""Conversion from pandas and polars frames: adjacency matrices and edge lists."""

from collections.abc import Sequence
from typing import Any

from dagselect.errors import GraphError
from dagselect.graph.core.builder import GraphBuilder
from dagselect.graph.formats.model_strings import infer_graph_type

# The last two pairs are those of dagitty's `edges()` and ggdag's `tidy_dagitty()`.
_ENDPOINT_COLUMNS = (
    ("from", "to"),
    ("source", "target"),
    ("cause", "effect"),
    ("parent", "child"),
    ("tail", "head"),
    ("0", "1"),
    ("v", "w"),
    ("name", "to"),
)
_OPERATOR_COLUMNS = ("e", "direction", "edge", "arrow", "type", "edge_type")
_ATTRIBUTE_COLUMNS = ("justification", "citation", "label", "beta")
_OPERATORS = {operator: operator for operator in ("->", "<-", "<->", "--", "@->", "<-@", "@-@")}
_OPERATORS |= {"-->": "->", "<--": "<-", "---": "--", "o->": "@->", "<-o": "<-@", "o-o": "@-@"}
_OPERATORS |= {"directed": "->", "bidirected": "<->", "undirected": "--"}

type ColumnValues = dict[str, list[Any]]


def convert_frame(frame: Any) -> GraphBuilder:
    """Convert an adjacency matrix, whose rows are causes, or an edge list."""
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise GraphError("The frame has two columns with the same name. Rename one of them.")
    keys = dict(zip(names, frame.columns, strict=True))
    if len(frame) == len(names) and hasattr(frame, "index"):
        row_names = [str(name) for name in frame.index]
        is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        if is_numeric and set(row_names) == set(names):
            return _convert_matrix(row_names, {name: frame[keys[name]].to_list() for name in names})
    if len(frame) == len(names) - 1:
        row_names = [str(name) for name in frame[keys[names[0]]].to_list()]
        if set(row_names) == set(names[1:]):
            return _convert_matrix(
                row_names, {name: frame[keys[name]].to_list() for name in names[1:]}
            )
    keys = {name.casefold(): key for name, key in keys.items()}
    for endpoints in _ENDPOINT_COLUMNS:
        if keys.keys() >= set(endpoints) and (endpoints[0] != "0" or len(keys) == 2):
            used = keys.keys() & {*endpoints, *_OPERATOR_COLUMNS, *_ATTRIBUTE_COLUMNS}
            return _convert_edge_list(
                {name: _read_column(frame[keys[name]]) for name in used}, endpoints
            )
    raise GraphError(
        "A graph cannot be constructed from this frame. An edge list has the columns 'from' and "
        "'to'; an adjacency matrix has the same variables as its rows and as its columns."
    )


def _read_column(series: Any) -> list[Any]:
    """Return the values of `series`, with None for each missing one."""
    is_missing = series.isna() if hasattr(series, "isna") else series.is_null()
    pairs = zip(series.to_list(), is_missing.to_list(), strict=True)
    return [None if missing else value for value, missing in pairs]


def _convert_matrix(row_names: Sequence[str], columns: ColumnValues) -> GraphBuilder:
    builder, entries = GraphBuilder(), {}
    for effect, values in columns.items():
        builder.add_node(effect)
        for cause, value in zip(row_names, values, strict=True):
            if not isinstance(value, int | float) or value not in (0, 1):
                raise GraphError(
                    f"The adjacency matrix has {value!r} in row {cause!r}, column {effect!r}. An "
                    "entry must be 1 if the row causes the column, and otherwise 0. For weights "
                    "with the causes in rows, pass frame != 0."
                )
            if value:
                entries[cause, effect] = True
    for cause, effect in entries:
        is_undirected = cause != effect and (effect, cause) in entries
        builder.add_marked_edge(cause, "--" if is_undirected else "->", effect)
    builder.graph_type = infer_graph_type(builder)
    return builder


def _convert_edge_list(columns: ColumnValues, endpoints: tuple[str, str]) -> GraphBuilder:
    """Convert one edge per row. A row with no second endpoint declares a variable."""
    builder = GraphBuilder()
    for index, (first, second) in enumerate(zip(*map(columns.get, endpoints), strict=True)):
        if first is None:
            raise GraphError(f"Row {index} of the edge list has no {endpoints[0]!r}. Remove it.")
        builder.add_node(str(first))
        if second is None:
            continue
        cells = {name: values[index] for name, values in columns.items()}
        # bnlearn's `direction` is a number, which is no operator.
        marks = [cells[name] for name in _OPERATOR_COLUMNS if isinstance(cells.get(name), str)]
        if marks and marks[0] not in _OPERATORS:
            raise GraphError(
                f"Row {index} of the edge list has the edge type {marks[0]!r}. Write ->, <-> or "
                "--, or drop that column if every row is an arrow."
            )
        settings = [(name, cells[name]) for name in _ATTRIBUTE_COLUMNS if name in cells]
        operator = _OPERATORS[marks[0]] if marks else "->"
        builder.add_marked_edge(str(first), operator, str(second), settings)
    if infer_graph_type(builder) == "pag":
        builder.graph_type = "pag"
    return builder
