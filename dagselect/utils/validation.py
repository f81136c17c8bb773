"""Validation of option values, with uniform error messages."""

from collections.abc import Iterable
from numbers import Integral, Real

from dagselect.errors import OptionError

DEFAULT_SEED = 0


def check_choice[T](option: str, value: object, choices: Iterable[T]) -> T:
    """Return the member of `choices` that equals `value`, ignoring case."""
    choices = tuple(choices)
    for choice in choices:
        if str(choice).casefold() == str(value).casefold():
            return choice
    raise OptionError(f"{option}={value!r} is not known. Use {', '.join(map(repr, choices))}.")


def check_integer(option: str, value: object, minimum: int, maximum: int | None = None) -> None:
    """Raise `OptionError` unless `value` is an integer in [`minimum`, `maximum`]."""
    number = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None
    if number is None or number < minimum or (maximum is not None and number > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
        raise OptionError(f"{option}={value!r} cannot be used. Give a whole number {bounds}.")


def check_seed(seed: object) -> None:
    """Raise `OptionError` unless `seed` is a non-negative integer."""
    check_integer("seed", seed, 0)


def check_fraction(option: str, value: object, upper_bound: float = 1.0) -> None:
    """Raise `OptionError` unless 0 < `value` < `upper_bound`."""
    if not isinstance(value, Real) or not 0 < float(value) < upper_bound:
        raise OptionError(
            f"{option}={value!r} cannot be used. Give a fraction between 0 and {upper_bound:g}."
        )
