"""The base class of every result."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from typing import cast

from dagselect.rendering.blocks import Block, Paragraph
from dagselect.rendering.html import to_html
from dagselect.rendering.text import to_text


class _DisplayedWarnings:
    """The default of `Result.warnings`: a non-data descriptor, so that a field can override it."""

    def __get__(self, result: Result | None, owner: type) -> tuple[str, ...]:
        if result is None:
            # A dataclass would otherwise take the descriptor as its field's default.
            raise AttributeError("warnings")
        paragraphs = (block for block in result.to_blocks() if isinstance(block, Paragraph))
        return tuple(block.text for block in paragraphs if block.severity == "warning")


class Result(ABC):
    """A result described once, as format-neutral blocks, for terminals, notebooks and reports.

    Declare subclasses with `@dataclass(frozen=True, repr=False)`, and `eq=False` if they hold
    arrays.

    Attributes
    ----------
    warnings : tuple of str
        Every warning that the display shows.
    """

    warnings = cast(tuple[str, ...], _DisplayedWarnings())

    @abstractmethod
    def to_blocks(self) -> list[Block]:
        """Return the headings, paragraphs and tables that display this result."""

    def to_dict(self) -> Mapping[str, object]:
        """Return the result as a dictionary that `json.dumps` accepts.

        By default it holds the displayed blocks, and so never the rows of the data.

        Returns
        -------
        dict
            `"blocks"` lists one dictionary per block: its `"type"` and its fields.

        Examples
        --------
        >>> from dagselect.rendering.blocks import Paragraph
        >>> class Greeting(Result):
        ...     def to_blocks(self):
        ...         return [Paragraph("Hello")]
        >>> Greeting().to_dict()
        {'blocks': [{'type': 'paragraph', 'text': 'Hello', 'severity': 'plain'}]}
        """
        blocks = [
            {"type": type(block).__name__.lower(), **dataclasses.asdict(block)}
            for block in self.to_blocks()
        ]
        return to_json_dict({"blocks": blocks})

    def __repr__(self) -> str:
        return to_text(self.to_blocks())

    def _repr_html_(self) -> str:
        return to_html(self.to_blocks())


def to_json_dict(record: Mapping[str, object]) -> dict[str, object]:
    """Convert the values of `record` to strict JSON types, recursively.

    Sets become sorted lists, NumPy values become Python values, and NaN and infinity become None.

    >>> to_json_dict({"se": math.nan, "add": {"b", "a"}})
    {'se': None, 'add': ['a', 'b']}
    """
    return {str(key): _to_json_value(value) for key, value in record.items()}


def _to_json_value(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    match value:
        case Mapping():
            return to_json_dict(value)
        case Set():
            return [_to_json_value(item) for item in sorted(value)]
        case list() | tuple():
            return [_to_json_value(item) for item in value]
        case float() if not math.isfinite(value):
            return None
    return value
