"""Strings, formulas and functions that an unknown condition selects from a known list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from dagselect.specification.readers.frames import (
    SymbolicColumn,
    UnknownValue,
    UnknownValueError,
    make_opaque_column,
)
from dagselect.specification.readers.r.values import RClosure, RLanguage, RVector, is_constant
from dagselect.utils.r_syntax import format_r

MAX_ALTERNATIVES = 16


class Alternative(NamedTuple):
    """One possible value, and the branch that each condition takes to produce it."""

    value: object
    branches: frozenset[tuple[object, bool]] = frozenset()


@dataclass(frozen=True, eq=False)
class RAlternatives(UnknownValue):
    """A value that equals one of `options`."""

    options: tuple[Alternative, ...] = ()


def list_alternatives(value: object) -> tuple[Alternative, ...]:
    """Return the options of `value`, or `value` as the only one."""
    return value.options if isinstance(value, RAlternatives) else (Alternative(value),)


def merge_alternatives(
    first: object, second: object, condition_key: object, merged: UnknownValue
) -> object:
    """Add to `merged`, which bounds `first` and `second`, the list of their possible values.

    Conditions that have the same `condition_key` take the same branch. It is None at the end of a
    loop, where further iterations may add other options.
    """
    if condition_key is None:
        is_unchanged = isinstance(second, RAlternatives) and all(
            any(option.value is other.value for other in second.options)
            for option in list_alternatives(first)
        )
        return second if is_unchanged else merged
    options = [
        Alternative(option.value, option.branches | {(condition_key, is_first)})
        for is_first, value in ((True, first), (False, second))
        for option in list_alternatives(value)
        if (condition_key, not is_first) not in option.branches
    ]
    if not any(_holds_code(option.value) for option in options):
        return merged
    try:
        return _collect_alternatives(options, merged.origin, merged.inputs)
    except UnknownValueError:
        return merged


def map_alternatives(
    function: Callable[[list[object]], object], values: Sequence[object]
) -> object:
    """Apply `function` to each possible combination of `values`, or raise `UnknownValueError`."""
    combinations: list[tuple[list[object], frozenset[tuple[object, bool]]]] = [([], frozenset())]
    for value in values:
        combinations = [
            ([*items, option.value], branches | option.branches)
            for (items, branches), option in product(combinations, list_alternatives(value))
            if not any((key, not is_first) in branches for key, is_first in option.branches)
        ]
        if len(combinations) > MAX_ALTERNATIVES:
            raise UnknownValueError
    sources = [value for value in values if isinstance(value, RAlternatives)]
    inputs = make_opaque_column(sources) if all(source.inputs for source in sources) else None
    options = [Alternative(function(items), branches) for items, branches in combinations]
    return _collect_alternatives(options, sources[0].origin, inputs)


def _collect_alternatives(
    options: Sequence[Alternative], origin: str, inputs: SymbolicColumn | None
) -> object:
    distinct: dict[object, Alternative] = {}
    for option in options:
        previous = distinct.setdefault(key := _make_key(option.value), option)
        distinct[key] = Alternative(previous.value, previous.branches & option.branches)
    if not 0 < len(distinct) <= MAX_ALTERNATIVES:
        raise UnknownValueError
    if len(distinct) == 1:
        return options[0].value
    return RAlternatives(origin, inputs=inputs, options=tuple(distinct.values()))


def _make_key(value: object) -> object:
    """Return a key that is equal for equal values, or raise `UnknownValueError`."""
    if isinstance(value, RLanguage):
        return format_r(value.node), value.environment
    if isinstance(value, UnknownValue) and value.free_name:
        return UnknownValue, value.free_name
    if not (is_constant(value) or isinstance(value, RClosure)):
        raise UnknownValueError
    return type(value), value


def is_function(value: object) -> bool:
    """Return whether `value` is a closure, or an undefined name that a library may define."""
    return isinstance(value, RClosure) or bool(getattr(value, "free_name", None))


def _holds_code(value: object) -> bool:
    items = value.items if isinstance(value, RVector) else (value,)
    return any(isinstance(item, str | RLanguage) or is_function(item) for item in items)
