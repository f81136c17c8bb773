"""Pickle support for lazy imports."""

import copyreg
from collections.abc import Callable
from operator import getitem
from types import LazyImportType


def register_lazy_import_reducer() -> None:
    """Pickle an unresolved lazy import as the object that it names.

    A closure is sent to a worker with the globals that it uses, which may not be resolved yet.
    """
    copyreg.pickle(LazyImportType, _reduce_lazy_import)


def _reduce_lazy_import(proxy: LazyImportType) -> tuple[Callable, tuple[list[object], int]]:
    return getitem, ([proxy.resolve()], 0)
