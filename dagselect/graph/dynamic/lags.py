"""Lag notation, and the time structure of a graph's nodes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

_LAG_NAME = re.compile(r"L([1-9]\d{0,2})?\.(.+)")


class Lag(NamedTuple):
    """The value of `variable`, `periods` periods earlier."""

    variable: str
    periods: int

    def __str__(self) -> str:
        if not self.periods:
            return self.variable
        return f"L{'' if self.periods == 1 else self.periods}.{self.variable}"


def parse_lag(name: str) -> Lag:
    """Parse a name such as ``L2.x``. Any other name is lag 0 of itself.

    >>> parse_lag("L2.wage"), str(parse_lag("L.L1.wage")), parse_lag("wage").periods
    (Lag(variable='wage', periods=2), 'L2.wage', 0)
    """
    periods = 0
    while match := _LAG_NAME.fullmatch(name):
        periods += int(match[1] or 1)
        name = match[2]
    return Lag(name, periods)


def find_named_lags(names: Iterable[str]) -> frozendict[str, Lag]:
    """Map each of `names` that is in lag notation to its lag."""
    return frozendict({name: lag for name in names if (lag := parse_lag(name)).periods})


@dataclass(frozen=True)
class TimeStructure:
    """How the nodes of a one-period graph relate to time.

    `lags` maps nodes to the earlier values that they stand for. `constant` nodes have one value for
    all periods. With `is_cumulative`, the effect in question is that of the whole treatment
    history, as in difference in differences, so paths from earlier treatments are part of it.
    """

    lags: Mapping[str, Lag] = frozendict()
    constant: frozenset[str] = frozenset()
    is_cumulative: bool = False

    def get_lag(self, node: str) -> Lag:
        """Return the variable and the lag that `node` stands for."""
        return self.lags.get(node, Lag(node, 0))
