"""dplyr's verbs on a data frame of constants, such as a table of specifications."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, product
from typing import Any, TypeGuard

from dagselect.formula.expressions import Column
from dagselect.formula.r_formula import split_formula
from dagselect.specification.package import MAX_LOOP_ITERATIONS, UNKNOWN_TEXT
from dagselect.specification.readers.frames import (
    EMPTY_FRAME,
    SymbolicFrame,
    UnknownValue,
    UnknownValueError,
)
from dagselect.specification.readers.r.formulas import substitute_nodes
from dagselect.specification.readers.r.loop_analysis import list_code_names, list_reachable_names
from dagselect.specification.readers.r.matrices import make_matrix
from dagselect.specification.readers.r.model_functions import MODEL_FUNCTIONS
from dagselect.specification.readers.r.purity import bound_result
from dagselect.specification.readers.r.quoting import convert_to_node, unquote_node
from dagselect.specification.readers.r.values import (
    MAX_VECTOR_LENGTH,
    REnvironment,
    RInvocation,
    RLanguage,
    RVector,
    format_item,
    get_items,
    get_names,
    get_number,
    get_scalar,
    get_strings,
    is_call,
    is_constant,
    is_omitted,
    make_vector,
)
from dagselect.specification.readers.r.vectors import (
    RConstantDataTable,
    RConstantTibble,
    find_indices,
    index_vector,
    make_table,
    replace_item,
    set_names,
)
from dagselect.utils.r_syntax import (
    RArgument,
    RCall,
    RConstant,
    RNode,
    RSymbol,
    format_r,
    make_call,
)

_CONVERSIONS = ("rowwise", "ungroup", "as_tibble", "as.data.frame", "as.data.table", "setDT")
_SELECTIONS = ("select", "rename", "relocate")
_TEXT_CONVERSIONS = (
    "mutate_all(as.character)", "mutate(across(everything(), as.character))",
    "mutate_if(is.factor, as.character)", "mutate(across(where(is.factor), as.character))",
)  # fmt: skip
_JOINS = ("left_join", "inner_join", "semi_join", "anti_join", "cross_join")
TABLE_VERBS = (
    *_CONVERSIONS, *_SELECTIONS, *_JOINS, "apply", "mutate", "transmute", "transform", "mutate_all",
    "mutate_if", "filter", "subset", "pull", "slice", "distinct", "unique", "arrange",
    "expand_grid", "crossing", "with", "unnest", "deframe", "as.matrix", "rbind",
)  # fmt: skip
_TABLE_TYPES: Mapping[str, type[RVector]] = {
    **dict.fromkeys(["tibble", "as_tibble", "rowwise", "expand_grid", "crossing"], RConstantTibble),
    **dict.fromkeys(["data.table", "as.data.table", "setDT", "CJ"], RConstantDataTable),
}
_PRONOUNS = frozenset({".env", ".data", "row_number", "n", "!"})
_NESTED_MASKS = ("%>%", "filter", "mutate", "summarise", "summarize", "~")


def build_table(function: str, columns: Mapping[str, object], *, is_sorted: bool = True) -> RVector:
    """Evaluate a `function` such as `data.frame`, `expand.grid` or `CJ` on constant `columns`."""
    like = _TABLE_TYPES.get(function, RVector)((), (), True)
    if function not in ("expand_grid", "crossing", "CJ"):
        parts = (_get_columns(v) if _is_table(v) else {name: v} for name, v in columns.items())
        columns = {name: value for part in parts for name, value in part.items()}
        return make_table(columns, is_grid=function == "expand.grid", like=like)
    result = RVector((), (), True, 1)
    for name, value in columns.items():
        table = value if _is_table(value) else make_table({name: value})
        is_atomic = all(map(is_constant, table.items)) and not (
            table is not value and getattr(value, "is_list", False)
        )
        if function == "crossing" and is_atomic:
            table = _remove_duplicate_rows(table)
        if function != "expand_grid" and is_sorted and is_atomic:
            # `crossing` sorts by the locale, in which case only breaks ties.
            keys = [_fold_case(item) if function == "crossing" else item for item in table.items]
            table = _sort_rows(table, [(column, False) for column in keys])
        result = _join_tables(result, table, [])
    return make_table(_get_columns(result), like=like)


def _fold_case(column: object) -> object:
    items = get_items(column)
    return make_vector(f"{x.lower()} {x.swapcase()}" if isinstance(x, str) else x for x in items)


def _is_table(value: object) -> TypeGuard[RVector]:
    return isinstance(value, RVector) and value.row_count is not None


def _get_columns(table: RVector) -> dict[str, object]:
    return dict(zip(table.names, table.items, strict=True))


def _evaluate_in_table(call: RInvocation, node: RNode, table: RVector) -> object:
    """Evaluate `node` with the columns of `table` as variables, as a data mask does."""

    def resolve_pronoun(child: RNode) -> RNode | None:
        match child:
            case RCall(name="$", positional=[RSymbol(name=".env"), operand]):
                return convert_to_node(call.evaluate_node(operand), call)
            case RCall(name="$", positional=[RSymbol(name=".data"), operand]):
                return operand if format_r(operand) in table.names else None
            case RCall(name="row_number" | "n", arguments=()) if not table.is_rowwise:
                count = RConstant(float(table.row_count or 0))
                return count if child.name == "n" else make_call("seq_len", count, line=child.line)
            case RCall() if child.name in _NESTED_MASKS or child.name in MODEL_FUNCTIONS:
                return child
        return unquote_node(child, call)

    scope = REnvironment(call.environment, _get_columns(table))
    code = substitute_nodes(node, resolve_pronoun) if _PRONOUNS & list_code_names(node) else node
    return call.interpreter.evaluate_node(code, scope)


def apply_table_verb(call: RInvocation, table: RVector) -> object:
    """Apply one of `TABLE_VERBS`, or raise `UnknownValueError` if the result is not constant."""
    columns, arguments = _get_columns(table), call.arguments[1:]
    row_count = table.row_count or 0
    if format_r(RCall(RSymbol(call.name), arguments)) in _TEXT_CONVERSIONS and (
        "is.factor" in format_r(RCall(RSymbol(call.name), arguments))
        or all(isinstance(item, str) for column in table.items for item in get_items(column))
    ):
        return table
    match call.name, arguments:
        case "pull", [(None, RSymbol(name=name) | RConstant(value=str(name)))] if name in columns:
            return columns[name]
        case "pull", []:
            return table.items[-1]
        case "with", [(_, node)] if "~" not in list_code_names(node):
            return _evaluate_in_table(call, node, table)
        case "deframe", [] if len(columns) == 2:
            return set_names(table.items[1], table.items[0])
        case "as.matrix", [] if (
            len({type(x) for item in table.items for x in get_items(item)}) == 1
        ):
            return make_matrix([*map(get_items, table.items)], (), table.names)
        case name, _ if name in _SELECTIONS:
            return _select_columns(call, table)
        case "apply", [(_, RConstant(value=1.0)), (_, function), *options] if (
            row_count <= MAX_LOOP_ITERATIONS
        ):
            rows = [
                make_vector(row, table.names)
                for row in zip(*map(get_items, table.items), strict=True)
            ]
            if len({type(item) for column in table.items for item in get_items(column)}) != 1:
                rows = [*map(_convert_row_to_text, rows)]
            values: list[tuple[str | None, object]] = [
                (None, RVector(tuple(rows), (), True)),
                (None, call.evaluate_node(function)),
            ]
            values += ((key, call.evaluate_node(node)) for key, node in options)
            return call.interpreter.call_function("sapply", values, call)
        case "expand_grid" | "crossing", [_, *_]:
            parts = {key or format_r(node): call.evaluate_node(node) for key, node in arguments}
            return build_table(call.name, {"": table} | parts)
        case name, [(None, node), *options] if name in _JOINS and (
            isinstance(node, RSymbol) or is_call(node, "tibble", "data.frame", "tribble")
        ):
            other = call.evaluate_node(node)
            keys = [name for name in table.names if name in get_names(other)]
            for key, option in options:
                by = call.evaluate_node(option)
                if key != "by" or any(get_names(by)) or {*get_strings(by)} != {*keys}:
                    raise UnknownValueError
            if bool(keys) != (name == "cross_join"):
                return _join_tables(table, other, keys, name)
        case name, _ if name in _CONVERSIONS and not (name == "rowwise" and arguments):
            table_type = type(table) if name == "ungroup" else _TABLE_TYPES.get(name, RVector)
            result = table_type(table.items, table.names, True, row_count, name == "rowwise")
            if name == "setDT" and isinstance(target := call.arguments[0].value, RSymbol):
                call.interpreter.assign_variable(target.name, result, call.environment)
            return result
        case "filter" | "subset" | "slice", [_, *_] if (
            not table.is_rowwise
            and all(key is None for key, _ in arguments)
            and (len(arguments) == 1 or call.name == "filter")
        ):
            node = reduce(partial(make_call, "&"), (make_call("(", node) for _, node in arguments))
            index = get_items(_evaluate_in_table(call, node, table))
            if call.name != "slice":
                index = tuple(item == item and item for item in index)
            if {*map(type, index)} != {float if call.name == "slice" else bool}:
                raise UnknownValueError
            return _select_rows(table, RVector(index))
        case "rbind", [_, *_] if all(is_call(node, "c", "list") for _, node in arguments):
            additions = [call.evaluate_node(node) for _, node in arguments]
            if all(is_constant(row) and len(get_items(row)) == len(columns) for row in additions):
                if any(any(get_names(row)) and get_names(row) != table.names for row in additions):
                    raise UnknownValueError
                records = (dict(zip(table.names, get_items(row), strict=True)) for row in additions)
                return bind_tables([table, *map(make_table, records)])
        case "distinct" | "unique", _ if all(
            key is None and format_r(node) in columns for key, node in arguments
        ):
            return _remove_duplicate_rows(_select_columns(call, table) if arguments else table)
        case "arrange", _ if all(key is None for key, _ in arguments):
            names = [format_r(node).removeprefix("desc(").rstrip(")") for _, node in arguments]
            flags = (is_call(node, "desc") for _, node in arguments)
            if all(name in columns for name in names):
                return _sort_rows(table, [*zip(map(columns.get, names), flags, strict=True)])
        case "unnest", [(None | "cols", RSymbol(name=name))] if name in columns:
            vectors = [get_items(item) for item in get_items(columns[name])]
            if all(is_constant(item) for item in get_items(columns[name])):
                positions = (i + 1.0 for i, items in enumerate(vectors) for _ in items)
                result = _select_rows(table, make_vector(positions))
                return replace_item(result, name, make_vector(chain.from_iterable(vectors)))
        case "mutate" | "transmute" | "transform", _ if all(
            name and not name.startswith(".") for name, _ in arguments
        ):
            return _assign_columns(call, table, arguments)
    raise UnknownValueError


def _assign_columns(call: RInvocation, table: RVector, arguments: Sequence[RArgument]) -> RVector:
    columns, row_count = _get_columns(table), table.row_count or 0
    model_count = len(call.interpreter.models.builders)
    for target, node in arguments:
        value = _compute_column(call, node, table)
        if type(value) is UnknownValue and not value.free_name and _holds_text(table):
            # A column such as a label does not make the names in the other columns unknown.
            value = RVector((value,), (), True)
        is_vector = isinstance(value, RVector | str | float | bool)
        if not is_vector or len(get_items(value)) not in (1, row_count):
            # Evaluating the verb again, on a symbolic frame, would repeat its models.
            if len(call.interpreter.models.builders) == model_count:
                raise UnknownValueError
            value = RVector((call.make_unknown(),), (), True)
        columns[target or ""] = make_vector((get_items(value) * row_count)[:row_count])
        if call.name != "transform":
            table = make_table(columns, like=table)
    names = [name or "" for name, _ in arguments] if call.name == "transmute" else columns
    return make_table({name: columns[name] for name in names}, like=table)


def _holds_text(table: RVector) -> bool:
    return any(isinstance(item, str) for column in table.items for item in get_items(column)[:1])


def _select_columns(call: RInvocation, table: RVector) -> RVector:
    """Apply a verb that selects or renames columns to a frame with the names of `table`."""
    verb, columns = call.name if call.name in _SELECTIONS else "select", _get_columns(table)
    frame = _call_on_frame(call, verb, EMPTY_FRAME.select(table.names))
    if not isinstance(frame, SymbolicFrame) or not frame.columns:
        raise UnknownValueError
    selected = {}
    for name in frame.columns:
        variable = frame.state.variables.get(name)
        match variable.definition if variable else Column(name):
            case Column(source) if source in columns and not (variable and variable.inputs):
                selected[name] = columns[source]
            case _:
                raise UnknownValueError
    return make_table(selected, like=table)


def _remove_duplicate_rows(table: RVector) -> RVector:
    cells = list(zip(*map(get_strings, table.items), strict=True))
    first_rows = {row: index + 1.0 for index, row in reversed(list(enumerate(cells)))}
    return _select_rows(table, make_vector(sorted(first_rows.values())))


def _sort_rows(table: RVector, keys: Sequence[tuple[object, bool]]) -> RVector:
    """Sort by pairs of a column and whether it descends, in the C locale as dplyr does."""
    order = list(range(table.row_count or 0))
    for column, is_descending in reversed(keys):
        items: Sequence[Any] = get_items(column)
        if len(get_strings(column)) != len(order) or len({*map(type, items)}) > 1:
            raise UnknownValueError
        order.sort(key=items.__getitem__, reverse=is_descending)
    return _select_rows(table, make_vector(index + 1.0 for index in order))


def index_table(call: RInvocation, table: RVector, indices: Sequence[RArgument]) -> object:
    """Evaluate `table[rows, columns]` or `table[rows]`. Return None if only columns are indexed."""
    model_count = len(call.interpreter.models.builders)
    try:
        return _index_cells(call, table, indices)
    except UnknownValueError:
        if not isinstance(table, RConstantDataTable) or (
            len(call.interpreter.models.builders) > model_count
        ):
            raise
    # A join, a grouping or a computed column makes the table a data set.
    return _call_on_frame(call, "[", call.interpreter.convert_to_frame(table, call.location))


def _call_on_frame(call: RInvocation, function: str, frame: SymbolicFrame) -> object:
    """Call `function` with `frame` and the other arguments of `call`."""
    symbol = RSymbol("*table*")
    arguments = (RArgument(None, symbol), *call.arguments[1:])
    scope = REnvironment(call.environment, {symbol.name: frame})
    return call.interpreter.evaluate_node(
        RCall(RSymbol(function), arguments, call.location.line), scope
    )


def _index_cells(call: RInvocation, table: RVector, indices: Sequence[RArgument]) -> object:
    rows, *others = (node for name, node in indices if name is None)
    if any(name not in (None, "drop") for name, _ in indices):
        raise UnknownValueError
    options = {name: call.evaluate_node(node) for name, node in indices if name}
    # Only a data.table has indices that refer to its columns.
    is_data_table = isinstance(table, RConstantDataTable) or any(
        not call.environment.find_scope(name) and "$" not in list_code_names(rows)
        for name in list_code_names(rows) & {*table.names}
    )
    if not others and not (is_data_table and call.name == "["):
        return None
    columns = others[0] if others else RSymbol("")
    if isinstance(columns, RCall) and columns.name == ":=":
        match columns.arguments:
            case [(None, RSymbol(name=name)), (None, node)] if is_omitted(rows):
                return _assign_columns(call, table, [RArgument(name, node)])
        raise UnknownValueError
    if not is_omitted(rows):
        key = _evaluate_in_table(call, rows, table) if is_data_table else call.evaluate_node(rows)
        table = _select_rows(table, key)
    if is_omitted(columns):
        return table
    if is_call(columns, ".", "list"):
        raise UnknownValueError
    if is_data_table and list_code_names(columns) & {*table.names}:
        return _evaluate_in_table(call, columns, table)
    key = call.evaluate_node(columns)
    drops = options.get("drop", call.name == "[[" or not isinstance(table, RConstantTibble))
    is_single = len(find_indices(table, key)) == 1 and drops is True
    return index_vector(table, key, is_single=is_single)


def _convert_row_to_text(row: object) -> object:
    """Convert a row of mixed types. R pads its numbers, so their text is not known."""
    items = (item if isinstance(item, str) else UNKNOWN_TEXT for item in get_items(row))
    return make_vector(items, get_names(row))


def _select_rows(table: RVector, rows: object) -> RVector:
    pairs = zip(table.names, table.items, strict=True)
    columns = {name: index_vector(item, rows, is_single=False) for name, item in pairs}
    return make_table(columns, like=table)


def _join_tables(
    left: RVector, right: object, keys: Sequence[str], verb: str = "inner_join"
) -> RVector:
    """Pair each row of `left` with the rows of `right` that have its `keys`."""
    if not _is_table(right):
        raise UnknownValueError
    left_keys, right_keys = (
        [
            [format_item(get_items(side.items[side.names.index(key)])[row]) for key in keys]
            for row in range(side.row_count or 0)
        ]
        for side in (left, right)
    )
    if len(left_keys) * len(right_keys) > MAX_VECTOR_LENGTH or UNKNOWN_TEXT in "".join(
        chain(*left_keys, *right_keys)
    ):
        raise UnknownValueError
    pairs = [
        (first + 1.0, second + 1.0)
        for (first, left_key), (second, right_key) in product(
            enumerate(left_keys), enumerate(right_keys)
        )
        if left_key == right_key
    ]
    matched = dict(pairs)
    if verb in ("semi_join", "anti_join"):
        flags = ((i + 1 in matched) == (verb == "semi_join") for i in range(len(left_keys)))
        return _select_rows(left, RVector(tuple(flags)))
    if not pairs or (verb == "left_join" and len(matched) != left.row_count):
        raise UnknownValueError
    left_rows, right_rows = map(make_vector, zip(*pairs, strict=True))
    left, right = _select_rows(left, left_rows), _select_rows(right, right_rows)
    columns = zip((*left.names, *right.names), (*left.items, *right.items), strict=True)
    return make_table(dict(columns), like=left)


def enumerates_specifications(
    sequence: object, item_count: int, body: RNode, scope: REnvironment
) -> bool:
    """Return whether a loop that fits models has one item for each entry of a constant list.

    That list is `sequence`, or a variable that `body` can read.
    """
    names = list_reachable_names(list_code_names(body), scope)
    variables = (owner.variables[name] for name in names if (owner := scope.find_scope(name)))
    return bool(names & MODEL_FUNCTIONS.keys()) and any(
        (value.row_count or len(value.items)) == item_count
        and any(isinstance(item, str | RLanguage | RVector) for item in value.items)
        for value in (sequence, *variables)
        if isinstance(value, RVector)
    )


def split_table(table: RVector, keys: object) -> RVector:
    """Evaluate `split(table, keys)`. The positions of the parts are known for numeric keys only."""
    labels, items = get_strings(keys), get_items(keys)
    if len(labels) != table.row_count or len(labels) > MAX_LOOP_ITERATIONS:
        raise UnknownValueError
    is_numeric = all(isinstance(item, float) for item in items)
    names = tuple(sorted(set(labels), key=float if is_numeric else str))
    parts = (_select_rows(table, RVector(tuple(x == name for x in labels))) for name in names)
    return RVector(tuple(parts), names, True, has_optional_items=not is_numeric)


def replace_table_cells(
    call: RInvocation, table: RVector, rows: RNode, columns: RNode, value: object
) -> object:
    """Return `table` after `table[rows, columns] <- value`, which leaves its other columns."""
    if is_omitted(columns):
        raise UnknownValueError
    keys = get_items(call.evaluate_node(columns))
    row = None if is_omitted(rows) else call.evaluate_node(rows)
    result: object = table
    for key in keys:
        name = key if isinstance(key, str) else table.names[int(get_number(key)) - 1]
        column = dict(zip(table.names, table.items, strict=True)).get(name)
        column = RVector((math.nan,) * (table.row_count or 0)) if column is None else column
        is_cell = isinstance(row, float) and 0 < row <= (table.row_count or 0)
        if isinstance(key, bool) or (isinstance(key, float) and key < 1):
            raise UnknownValueError
        if len(keys) == 1 and is_omitted(rows):
            column = value
        elif len(keys) == 1 and is_cell and isinstance(column, RVector):
            column = replace_item(column, row, value)
        else:
            column = bound_result(call, [column, row, value]) or call.make_unknown()
        result = replace_item(result, name, column)
    return result


def bind_tables(tables: Sequence[object]) -> RVector:
    """Append the rows of tables. A column that one of them lacks is missing there."""
    columns: dict[str, list[object]] = {}
    row_count = 0
    for table in tables:
        assert isinstance(table, RVector)
        for name, column in zip(table.names, table.items, strict=True):
            items = columns.setdefault(name, [])
            items += [math.nan] * (row_count - len(items)) + list(get_items(column))
        row_count += table.row_count or 0
    return make_table(
        {
            name: RVector((*items, *[math.nan] * (row_count - len(items))))
            for name, items in columns.items()
        },
        like=tables[0] if isinstance(tables[0], RConstantTibble) else None,
    )


def _compute_column(call: RInvocation, node: RNode, table: RVector) -> object:
    if table.is_rowwise:
        results = []
        for row in zip(*map(get_items, table.items), strict=True):
            value = _evaluate_in_table(call, node, replace(table, items=row))
            is_single = isinstance(value, RVector) and len(value.items) == 1
            results.append(get_scalar(value) if is_single else value)
        return RVector(tuple(results), (), True)
    if not isinstance(node, RCall) or node.name != "case_when":
        return _evaluate_in_table(call, node, table)
    # `case_when` of constants is a chain of `ifelse`, in which a missing condition is false.
    result = node.get_keyword(".default") or RConstant(math.nan)
    for condition, code in map(split_formula, reversed(node.positional)):
        test = make_call("%in%", make_call("(", condition or code), RConstant(True))
        flags = make_call("rep_len", test, RConstant(float(table.row_count or 0)), line=node.line)
        result = make_call("ifelse", flags, code, result, line=node.line)
    return _evaluate_in_table(call, result, table)
