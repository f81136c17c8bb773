"""Calls on partitions of a data set: immediate for those in memory, deferred for Dask tasks."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

lazy import dask

from dagselect.utils.pickling import register_lazy_import_reducer

register_lazy_import_reducer()


def is_dask_collection(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__")


def submit_task(function: Callable[..., Any], partition: Any) -> Any:
    """Return `function(partition)`, as a delayed value if `partition` is a Dask collection."""
    if not is_dask_collection(partition):
        return function(partition)
    return dask.delayed(function, pure=False)(partition)


def submit_tasks(function: Callable[..., Any], calls: Sequence[tuple]) -> list[Any]:
    """Submit `function(*call)` for each call, whose first argument is a partition.

    Each Dask worker receives a single copy of `function`.
    """
    if not is_dask_collection(calls[0][0]):
        return [function(*call) for call in calls]
    shared_function = dask.delayed(function, pure=False, traverse=False)
    return [dask.delayed(operator.call, pure=False)(shared_function, *call) for call in calls]


def gather_results(results: Sequence[Any]) -> list[Any]:
    """Compute the results of `submit_task` or `submit_tasks`, in order."""
    if not any(map(is_dask_collection, results)):
        return list(results)
    return list(dask.compute(*results))
