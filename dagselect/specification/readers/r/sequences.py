"""R's functions that build, repeat, search and select from constant vectors."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, cycle, islice, takewhile

from dagselect.formula.r_expressions import match_arguments
from dagselect.specification.readers.frames import UnknownValueError, make_opaque_column
from dagselect.specification.readers.r.signatures import (
    ConstantFunction,
    RValues,
    ValueFunction,
    bind_parameters,
    copy_names,
    discard_call,
)
from dagselect.specification.readers.r.values import (
    MAX_VECTOR_LENGTH,
    RInvocation,
    RLanguage,
    RVector,
    format_item,
    get_items,
    get_names,
    get_number,
    get_string,
    get_strings,
    is_call,
    is_constant,
    make_vector,
)
from dagselect.specification.readers.r.vectors import (
    EMPTY_TIBBLE,
    list_code_parts,
    make_sequence,
    make_table,
)
from dagselect.utils.r_syntax import RCall, RConstant, RNode, RSymbol


def _build_sequence(arguments: RValues) -> object:
    values = match_arguments(arguments, ("from", "to", "by", "length.out", "along.with"))
    if values.keys() in ({"from"}, {"along.with"}):
        items = get_items(*values.values())
        is_count = "from" in values and len(items) == 1 and isinstance(items[0], float)
        if is_count:
            return make_sequence(1.0, get_number(items[0]))
        return make_sequence(1.0, float(len(items)), 1.0)
    if values.keys() - {"from", "to", "by"} and not all(
        isinstance(value, float) for value in values.values()
    ):
        return make_opaque_column(values.values())
    numbers = {name: get_number(value) for name, value in values.items()}
    start, step = numbers.get("from", 1.0), numbers.get("by")
    if "length.out" not in numbers:
        return make_sequence(start, numbers["to"], step)
    count = math.ceil(numbers["length.out"])
    if "to" in numbers or count > MAX_VECTOR_LENGTH:
        return make_opaque_column([])
    return make_vector(start + index * (1.0 if step is None else step) for index in range(count))


def _repeat_items(
    vector: object, times: object = 1.0, length: object = None, each: object = 1.0
) -> object:
    pairs = list(zip(get_items(vector), get_names(vector), strict=True))
    counts, each_count = [int(get_number(item)) for item in get_items(times)], int(get_number(each))
    if (
        max(
            each_count,
            sum(counts),
            each_count * len(pairs) * (counts[0] if len(counts) == 1 else 1),
        )
        > MAX_VECTOR_LENGTH
    ):
        raise UnknownValueError
    pairs = [pair for pair in pairs for _ in range(each_count)]
    if length is not None:
        pairs = list(islice(cycle(pairs), min(int(get_number(length)), MAX_VECTOR_LENGTH + 1)))
    elif len(counts) == 1:
        pairs *= counts[0]
    else:
        pairs = [pair for pair, count in zip(pairs, counts, strict=True) for _ in range(count)]
    return make_vector([item for item, _ in pairs], [name for _, name in pairs])


def _index_by_text(*vectors: object) -> dict[str, object]:
    """Return the distinct items of `vectors` by their text."""
    pairs = (zip(get_strings(vector), get_items(vector), strict=True) for vector in vectors)
    return dict(chain.from_iterable(pairs))


def _filter_by_membership(left: object, right: object, *, is_member: bool) -> object:
    members = _index_by_text(right)
    pairs = _index_by_text(left).items()
    return make_vector(item for text, item in pairs if (text in members) == is_member)


def _match_values(vector: object, table: object, absent: object = math.nan) -> object:
    positions = {text: i + 1.0 for i, text in reversed([*enumerate(get_strings(table))])}
    return make_vector(positions.get(text, absent) for text in get_strings(vector))


def _find_true_positions(vector: object) -> object:
    indices = [i for i, item in enumerate(get_items(vector)) if item == item and get_number(item)]
    return make_vector([i + 1.0 for i in indices], [get_names(vector)[i] for i in indices])


def _select_items(test: object, yes: object, no: object) -> object:
    items = []
    for index, flag in enumerate(get_items(test)):
        options = get_items(flag if flag != flag else yes if get_number(flag) else no)
        items.append(options[index % len(options)])
    return copy_names(items, test)


def _evaluate_ifelse(call: RInvocation, arguments: RValues) -> object:
    """Evaluate `ifelse`, which is an unknown branch between texts for one unknown condition."""
    parameters = ("condition", "true", "false") if call.name == "if_else" else ("test", "yes", "no")
    values = match_arguments(arguments, parameters)
    test, yes, no = (values.pop(name) for name in parameters)
    if values:
        raise UnknownValueError
    is_text = isinstance(yes, str) and isinstance(no, str) and call.environment.get_mask() is None
    if is_text and not is_constant(test) and _is_scalar_test(call.arguments[0].value, call):
        return call.interpreter.control_flow.run_branches((lambda: yes, lambda: no), call, test)
    return _select_items(test, yes, no)


def _is_scalar_test(node: RNode, call: RInvocation) -> bool:
    match node:
        case RCall(name="(" | "!", positional=[operand]):
            return _is_scalar_test(operand, call)
        case RCall(name="%in%", positional=[RSymbol() | RConstant() as operand, _]):
            return isinstance(call.evaluate_node(operand), str)
    return is_call(node, "&&", "||", "any", "all", "exists", "is.null", "isTRUE", "identical")


def _test_items(function: Callable[[Iterable[float]], bool]) -> ConstantFunction:
    def apply_function(arguments: RValues) -> bool:
        vectors = (get_items(value) for name, value in arguments if name != "na.rm")
        return function(map(get_number, chain.from_iterable(vectors)))

    return apply_function


def _make_row_table(arguments: RValues) -> object:
    """Evaluate `tribble(~a, ~b, 1, 2)`."""
    values = [value for _, value in arguments]
    headers = list(takewhile(lambda value: isinstance(value, RLanguage), values))
    cells, step = values[len(headers) :], len(headers)
    names = [format_item(header).removeprefix("~") for header in headers]
    return make_table(
        {name: RVector(tuple(cells[i::step])) for i, name in enumerate(names)}, like=EMPTY_TIBBLE
    )


SEQUENCE_FUNCTIONS: Mapping[str, ValueFunction] = discard_call({
    "seq seq.int": _build_sequence,
    "seq_len": bind_parameters("length.out", lambda n: make_sequence(1.0, get_number(n), 1.0)),
    "seq_along": bind_parameters(
        "along.with", lambda x: make_vector(i + 1.0 for i in range(len(get_items(x))))
    ),
    "rep rep.int": bind_parameters("x times length.out each", _repeat_items),
    "rep_len": bind_parameters("x length.out", lambda x, n: _repeat_items(x, length=n)),
    "match": bind_parameters("x table nomatch", _match_values),
    "which": bind_parameters("x", _find_true_positions),
    "unique str_unique": bind_parameters("x", lambda x: make_vector(_index_by_text(x).values())),
    "union": bind_parameters("x y", lambda x, y: make_vector(_index_by_text(x, y).values())),
    "intersect": bind_parameters("x y", lambda x, y: _filter_by_membership(x, y, is_member=True)),
    "setdiff": bind_parameters("x y", lambda x, y: _filter_by_membership(x, y, is_member=False)),
    "unname": bind_parameters("obj", lambda x: make_vector(get_items(x))),
    "length": bind_parameters("x", lambda x: float(len(get_items(list_code_parts(x))))),
    "rev": bind_parameters("x", lambda x: make_vector(get_items(x)[::-1], get_names(x)[::-1])),
    "isTRUE": bind_parameters("x", lambda x: [*map(repr, get_items(x))] == ["True"]),
    "any": _test_items(any),
    "all": _test_items(all),
    "tribble": _make_row_table,
    "as.numeric as.double": bind_parameters(
        "x", lambda x: make_vector(
            float(get_string(item) if isinstance(item, str) else get_number(item))
            if item == item else item for item in get_items(x)
        ),
    ),
}) | dict.fromkeys(["ifelse", "if_else"], _evaluate_ifelse)  # fmt: skip
