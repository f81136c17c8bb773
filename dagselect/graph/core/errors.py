"""Graph errors that carry the location of their cause, for use by editors."""

from collections.abc import Sequence

from dagselect.errors import GraphError

_CONTEXT_WIDTH = 60
_MAX_DISPLAYED_CYCLE_LENGTH = 30


class CycleError(GraphError):
    """The directed edges form a cycle.

    Parameters
    ----------
    cycle : sequence of str
        The nodes of the cycle in order, with the first repeated at the end.

    Examples
    --------
    >>> from dagselect import DAG
    >>> try:
    ...     DAG("a -> b -> a")
    ... except CycleError as error:
    ...     error.cycle
    ('a', 'b', 'a')
    """

    def __init__(self, cycle: Sequence[str]) -> None:
        super().__init__(tuple(cycle))
        self.cycle = tuple(cycle)

    def __str__(self) -> str:
        names = self.cycle
        if len(names) > _MAX_DISPLAYED_CYCLE_LENGTH:
            names = (*names[:10], f"({len(names) - 20:,} more)", *names[-10:])
        return (
            f"The graph has a cycle: {' -> '.join(names)}. Remove or reverse one of these arrows; "
            "for feedback, give each period its own variable (price_1 -> demand_1 -> price_2)."
        )


class GraphSyntaxError(GraphError):
    """Graph text cannot be parsed. The attributes `line` and `column` are 1-based.

    Parameters
    ----------
    problem : str
        The description of the error.
    text : str
        The complete source text.
    offset : int
        The 0-based index of the offending character in `text`.

    Examples
    --------
    >>> print(GraphSyntaxError("Expected a name.", "x -> ]", 5))
    Line 1, column 6: Expected a name.
        x -> ]
             ^
    """

    def __init__(self, problem: str, text: str, offset: int) -> None:
        super().__init__(problem, text, offset)
        line_start = text.rfind("\n", 0, offset) + 1
        self.problem = problem
        self.line = text.count("\n", 0, offset) + 1
        self.column = offset - line_start + 1
        context_start = max(line_start, offset - _CONTEXT_WIDTH)
        self._prefix = text[context_start:offset].replace("\t", " ").lstrip()
        self._suffix = text[offset : offset + _CONTEXT_WIDTH].partition("\n")[0]

    def __str__(self) -> str:
        return (
            f"Line {self.line}, column {self.column}: {self.problem}\n"
            f"    {self._prefix}{self._suffix}\n    {' ' * len(self._prefix)}^"
        )

    def __repr__(self) -> str:
        return f"GraphSyntaxError({str(self)!r})"
