"""Pickling of a result that refers to its study, without the study's data."""

import copy
import io
import pickle
from collections.abc import Callable
from dataclasses import replace
from types import NotImplementedType

from dagselect.specification.specification import FittedModelSummary
from dagselect.study.conditioning import GroupingCache
from dagselect.study.context import StudyContext

type Reduction = tuple[Callable[..., object], tuple[object, ...]]
type StatefulReduction = tuple[Callable[..., object], tuple[object, ...], dict[str, object]]


class _DataFreePickler(pickle.Pickler):
    """Writes a data-free copy of each object that holds a frame or lists its columns."""

    def reducer_override(self, value: object) -> Reduction | StatefulReduction | NotImplementedType:
        match value:
            case StudyContext(has_data=True):
                return copy.copy, (value.with_data(None),)
            case FittedModelSummary() if value.frame is not None:
                return copy.copy, (replace(value, frame=None),)
            case GroupingCache():
                # `_dtype_kinds` has a key for every column of the data.
                return GroupingCache, (value.context,), vars(value) | {"_dtype_kinds": {}}
        return NotImplemented


def reduce_without_data(result: object) -> Reduction:
    """Implement `__reduce__` for a dataclass. Compute whatever needs the data before this call."""
    stream = io.BytesIO()
    _DataFreePickler(stream).dump(vars(result))
    return _restore_result, (type(result), stream.getvalue())


def _restore_result(result_class: type, state: bytes) -> object:
    result: object = object.__new__(result_class)
    vars(result).update(pickle.loads(state))
    return result
