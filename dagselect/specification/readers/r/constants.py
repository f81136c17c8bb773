"""R's type predicates and other functions that decide a script's control flow from constants."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from dagselect.formula.r_expressions import NamedArguments
from dagselect.specification.readers.frames import (
    SymbolicFrame,
    UnknownValueError,
    make_opaque_column,
)
from dagselect.specification.readers.r.matrices import RConstantMatrix
from dagselect.specification.readers.r.signatures import (
    ConstantFunction,
    RValues,
    bind_parameters,
    copy_names,
    recycle_vectors,
    split_names,
    vectorize_function,
)
from dagselect.specification.readers.r.values import (
    MAX_STRING_LENGTH,
    RClosure,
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
    apply_operator,
    find_indices,
    index_vector,
    list_code_parts,
    replace_item,
)


def _list_known_items(value: object) -> tuple[object, ...]:
    """Return the items of an atomic vector that is fully known."""
    if not is_constant(value) or (isinstance(value, RVector) and value.is_list):
        raise UnknownValueError
    get_strings(value)
    return get_items(value)


def _test_type(item_type: type) -> ConstantFunction:
    def test_value(value: object) -> bool:
        if value is None or isinstance(value, RLanguage | SymbolicFrame):
            return False
        if isinstance(value, str):
            return item_type is str
        if not (items := _list_known_items(value)) or any(item != item for item in items):
            raise UnknownValueError
        is_text = any(isinstance(item, str) for item in items)
        return item_type is str if is_text else {*map(type, items)} == {item_type}

    return bind_parameters("x", test_value)


def _test_frame(value: object) -> bool:
    if isinstance(value, SymbolicFrame):
        return True
    _list_known_items(value)
    return False


def _test_identity(left: object, right: object) -> bool:
    # Integers are not told from doubles, so numbers are not compared.
    first, second = (_list_known_items(value) for value in (left, right))
    if any(isinstance(item, float) for item in (*first, *second)):
        raise UnknownValueError
    return (first, get_names(left)) == (second, get_names(right))


def _select_non_null(left: object, right: object) -> object:
    if not isinstance(left, SymbolicFrame):
        get_items(left)
    return right if left is None else left


def _take_first(value: object, count: object = 6.0) -> object:
    if isinstance(value, RVector) and value.row_count is not None:
        raise UnknownValueError
    stop = int(get_number(count))
    return make_vector(get_items(value)[:stop], get_names(value)[:stop])


def _take_last(value: object, count: object = 6.0) -> object:
    if getattr(value, "row_count", None) is not None or not (start := -int(get_number(count))):
        raise UnknownValueError
    return make_vector(get_items(value)[start:], get_names(value)[start:])


def _join_items(value: object, separator: object = "") -> object:
    strings, text = get_strings(value), get_string(separator)
    if sum(map(len, strings)) + len(text) * len(strings) > MAX_STRING_LENGTH:
        raise UnknownValueError
    return text.join(strings)


def _convert_to_list(value: object) -> object:
    value = list_code_parts(value)
    return RVector(get_items(value), getattr(value, "names", ()), True)


def _modify_list(original: object, changes: object) -> object:
    for name, item in zip(get_names(changes), get_items(changes), strict=True):
        previous = index_vector(original, name, is_single=True)
        if all(isinstance(value, RVector) and value.is_list for value in (item, previous)):
            item = _modify_list(previous, item)
        original = replace_item(original, name, item)
    return original


def _order_items(value: object, is_decreasing: object = False) -> object:
    """Order numbers, or ASCII strings whose order is the same in the usual locales."""
    items = _list_known_items(value)
    candidates: list[Sequence[Any]] = [items]
    if any(isinstance(item, str) for item in items):
        strings = get_strings(value)
        # ICU sorts `_` before digits, and some versions of glibc ignore punctuation.
        candidates = [strings, [s.lower().replace("_", " ") for s in strings]]
        candidates.append([re.sub(r"[^a-z0-9]", "", s.lower()) for s in strings])
    is_reversed = bool(get_number(is_decreasing))
    orders = {
        tuple(sorted(range(len(items)), key=keys.__getitem__, reverse=is_reversed))
        for keys in candidates
    }
    if len(orders) > 1 or any(item != item for item in items):
        raise UnknownValueError
    return make_vector(index + 1.0 for index in orders.pop())


def _sort_items(value: object, is_decreasing: object = False) -> object:
    return index_vector(value, _order_items(value, is_decreasing), is_single=False)


def _format_code(value: object) -> object:
    """Evaluate `format` for code, one string, or one whole number that is written in full."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e5
    if not isinstance(value, RLanguage | str) and not is_whole:
        raise UnknownValueError
    return format_item(value)


def _reduce_numbers(function: Callable[[list[float]], float]) -> ConstantFunction:
    def apply_function(arguments: RValues) -> float:
        vectors = (_list_known_items(value) for name, value in arguments if name != "na.rm")
        if (
            not (numbers := [*map(get_number, chain.from_iterable(vectors))])
            and function is not sum
        ):
            raise UnknownValueError
        return float(function(numbers))

    return apply_function


def _round_number(number: float, digits: float = 0) -> float:
    """Round `number`, unless it is so near a tie that R's algorithm may differ."""
    if digits and abs(abs(number * 10**digits) % 1 - 0.5) < 1e-6:
        raise UnknownValueError
    return round(number, int(digits)) + 0.0


def _get_class(value: object) -> str:
    if isinstance(value, RLanguage) and is_call(value.node, "~"):
        return "formula"
    # Numbers may be integers or doubles, and a vector may be a matrix.
    types = {*map(type, _list_known_items(value))}
    if isinstance(value, RConstantMatrix) or types not in ({str}, {bool}):
        raise UnknownValueError
    return "character" if str in types else "logical"


def _test_class(value: object, classes: object) -> bool:
    """Evaluate `inherits` for a formula or a constant, whose classes are known."""
    names = get_strings(classes)
    if isinstance(value, RLanguage) and is_call(value.node, "~"):
        return "formula" in names
    if is_constant(value) and {*names} <= {"formula", "data.frame"}:
        return False
    return _get_class(value) in names


def _test_list(value: object) -> bool:
    if isinstance(value, RVector) and value.is_list:
        return True
    return False if isinstance(value, RLanguage | RClosure) else _test_frame(value)


def _test_function(value: object) -> bool:
    if not isinstance(value, SymbolicFrame):
        get_items(value)
    return isinstance(value, RClosure)


def _remove_missing(value: object) -> object:
    pairs = zip(_list_known_items(value), get_names(value), strict=True)
    kept = [(item, name) for item, name in pairs if item == item]
    return make_vector([item for item, _ in kept], [name for _, name in kept])


def _find_duplicates(value: object) -> object:
    first_indices: dict[str, int] = {}
    strings = get_strings(make_vector(_list_known_items(value)))
    return make_vector(first_indices.setdefault(s, i) != i for i, s in enumerate(strings))


def _replace_items(vector: object, index: object, value: object) -> object:
    items = _list_known_items(value)
    for count, position in enumerate(find_indices(vector, index)):
        vector = replace_item(vector, position + 1.0, items[count % len(items)])
    return vector


def _recode_strings(arguments: NamedArguments[object]) -> object:
    """Evaluate dplyr's `recode(x, old = "new")`."""
    (_, vector), *pairs = arguments
    if not all(name and isinstance(value, str) for name, value in pairs):
        raise UnknownValueError
    labels = dict(pairs)
    strings = [item for item in _list_known_items(vector) if isinstance(item, str)]
    if len(strings) != len(get_items(vector)):
        raise UnknownValueError
    return make_vector(labels.get(item, labels.get(".default", item)) for item in strings)


def _fill_missing(arguments: RValues) -> object:
    """Evaluate `coalesce`."""
    rows = recycle_vectors([_list_known_items(value) for _, value in arguments])
    return make_vector(next((item for item in row if item == item), math.nan) for row in rows)


def _transpose_list(value: object) -> object:
    """Evaluate purrr's `transpose` for a list of unnamed vectors of one length."""
    vectors = get_items(value)
    if any(any(get_names(vector)) for vector in vectors):
        raise UnknownValueError
    rows = zip(*map(get_items, vectors), strict=True)
    return RVector(tuple(RVector(row, get_names(value), True) for row in rows), (), True)


def _get_dimensions(value: object) -> object:
    if isinstance(value, RVector) and value.row_count is not None:
        return RVector((float(value.row_count), float(len(value.items))))
    if not isinstance(value, SymbolicFrame):
        raise UnknownValueError
    return make_opaque_column([])


CONSTANT_FUNCTIONS: Mapping[str, ConstantFunction] = split_names({
    "is.character": _test_type(str),
    "is.numeric": _test_type(float),
    "is.logical": _test_type(bool),
    "is.data.frame": bind_parameters("x", _test_frame),
    "is.list": bind_parameters("x", _test_list),
    "is.function": bind_parameters("x", _test_function),
    "is.na": bind_parameters("x", lambda x: make_vector(i != i for i in _list_known_items(x))),
    "anyNA": bind_parameters("x", lambda x: any(item != item for item in _list_known_items(x))),
    "is_empty": bind_parameters("x", lambda x: not get_items(x)),
    "isFALSE": bind_parameters("x", lambda x: [*map(repr, _list_known_items(x))] == ["False"]),
    "class": bind_parameters("x", _get_class),
    "inherits is": bind_parameters("x what", _test_class),
    "is_formula": bind_parameters("x", lambda x: _test_class(x, "formula")),
    "identical": bind_parameters("x y", _test_identity),
    "is.element %chin%": bind_parameters("el table", lambda x, y: apply_operator("%in%", [x, y])),
    "setequal": bind_parameters("x y", lambda x, y: {*get_strings(x)} == {*get_strings(y)}),
    "%||%": bind_parameters("x y", _select_non_null),
    "head": bind_parameters("x n", _take_first),
    "tail": bind_parameters("x n", _take_last),
    "first": bind_parameters("x", lambda x: _list_known_items(x)[0]),
    "last": bind_parameters("x", lambda x: _list_known_items(x)[-1]),
    "duplicated": bind_parameters("x", _find_duplicates),
    "na.omit": bind_parameters("object", _remove_missing),
    "coalesce": _fill_missing,
    "replace": bind_parameters("x list values", _replace_items),
    "recode": _recode_strings,
    "transpose": bind_parameters(".l", _transpose_list),
    "str_flatten": bind_parameters("string collapse", _join_items),
    "glue_collapse": bind_parameters("x sep", _join_items),
    "toString": bind_parameters("x", lambda x: _join_items(x, ", ")),
    "format": bind_parameters("x", _format_code),
    "as.vector": bind_parameters("x", lambda x: make_vector(_list_known_items(x))),
    "as.list": bind_parameters("x", _convert_to_list),
    "modifyList": bind_parameters("x val", _modify_list),
    "lengths": bind_parameters(
        "x", lambda x: copy_names([float(len(get_items(item))) for item in get_items(x)], x)
    ),
    "dim": bind_parameters("x", _get_dimensions),
    "sort str_sort": bind_parameters("x decreasing", _sort_items),
    "order": bind_parameters("x", _order_items),
    "NROW": bind_parameters("x", lambda x: float(len(_list_known_items(x)))),
    "as.integer": vectorize_function(
        "values", lambda text: int(text == "TRUE" if text in ("TRUE", "FALSE") else float(text))
    ),
    "as.logical": vectorize_function("#values", lambda x: bool(x)),
    "round": vectorize_function("#x #digits", _round_number),
    "abs": vectorize_function("#x", lambda x: abs(x)),
    "floor": vectorize_function("#x", lambda x: math.floor(x)),
    "ceiling": vectorize_function("#x", lambda x: math.ceil(x)),
    "pmin": vectorize_function("#x #y", lambda x, y: min(x, y)),
    "pmax": vectorize_function("#x #y", lambda x, y: max(x, y)),
    "min": _reduce_numbers(min),
    "max": _reduce_numbers(max),
    "sum": _reduce_numbers(sum),
})  # fmt: skip
