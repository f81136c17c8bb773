"""Adapters that give a Python function the parameters and the vectorization of an R function."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from dagselect.formula.r_expressions import NamedArguments, match_arguments
from dagselect.specification.readers.frames import UnknownValueError
from dagselect.specification.readers.r.values import (
    MAX_STRING_LENGTH,
    RInvocation,
    get_items,
    get_names,
    get_number,
    get_string,
    is_constant,
    make_vector,
)

type RValues = NamedArguments[object]
type ConstantFunction = Callable[[RValues], object]
type ValueFunction = Callable[[RInvocation, RValues], object]


def bind_parameters(parameters: str, function: Callable[..., object]) -> ConstantFunction:
    """Pass the R `parameters` to those of `function` at the same positions.

    Any other argument makes the result unknown, so that no option is disregarded.
    """
    return lambda arguments: function(**_match_keywords(arguments, parameters, function))


def vectorize_function(
    parameters: str, function: Callable[..., object], missing: object = math.nan
) -> ConstantFunction:
    """Apply `function` to the recycled items of the arguments, or return `missing` for an NA.

    A parameter with the prefix `#` receives a float, and any other a string. One with `!` must
    have length 1. As in base R, the result has the names of an argument `x`.
    """
    declarations = dict(zip(function.__code__.co_varnames, parameters.split(), strict=False))
    converters = {k: get_number if v[0] == "#" else get_string for k, v in declarations.items()}
    parameters = parameters.replace("#", "").replace("!", "")
    named_key = dict(zip(parameters.split(), converters, strict=True)).get("x", "")

    def apply_function(arguments: RValues) -> object:
        values = _match_keywords(arguments, parameters, function)
        if not values or not all(map(is_constant, values.values())):
            raise UnknownValueError(next((v for v in values.values() if not is_constant(v)), None))
        if any(declarations[k][0] == "!" and len(get_items(v)) != 1 for k, v in values.items()):
            raise UnknownValueError
        results = [
            function(**{key: converters[key](x) for key, x in zip(values, row, strict=True)})
            if all(item == item for item in row)
            else missing
            for row in recycle_vectors([*map(get_items, values.values())])
        ]
        if any(isinstance(item, str) and len(item) > MAX_STRING_LENGTH for item in results):
            raise UnknownValueError
        return copy_names(
            [float(x) if type(x) is int else x for x in results], values.get(named_key)
        )

    return apply_function


def _match_keywords(
    arguments: RValues, parameters: str, function: Callable[..., object]
) -> dict[str, object]:
    keywords = dict(zip(parameters.split(), function.__code__.co_varnames, strict=False))
    values = match_arguments(arguments, list(keywords))
    if values.keys() - keywords.keys():
        raise UnknownValueError
    return {keywords[name]: value for name, value in values.items()}


def discard_call(functions: Mapping[str, ConstantFunction]) -> dict[str, ValueFunction]:
    """Convert `functions`, whose keys are names that are separated by spaces."""

    def apply_function(function: ConstantFunction, call: RInvocation, arguments: RValues) -> object:
        return function(arguments)

    return {name: partial(apply_function, item) for name, item in split_names(functions).items()}


def split_names[T](functions: Mapping[str, T]) -> dict[str, T]:
    """Return one entry for each of the names in a key of `functions`."""
    return {name: function for names, function in functions.items() for name in names.split()}


def copy_names(items: Sequence[object], source: object) -> object:
    """Build a vector with the names of `source`, if both have the same length above 1."""
    names = get_names(source)
    return make_vector(items, names if len(names) == len(items) > 1 else ())


def recycle_vectors[T](vectors: Sequence[Sequence[T]]) -> list[list[T]]:
    """Return the rows of `vectors`, of which the shorter ones are repeated."""
    length = max(map(len, vectors)) if vectors and all(vectors) else 0
    return [[vector[index % len(vector)] for vector in vectors] for index in range(length)]
