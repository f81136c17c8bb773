"""Execution of independent jobs on `n_jobs` workers of the active joblib backend."""

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from numbers import Integral

lazy from joblib import Parallel, delayed

from dagselect.errors import OptionError
from dagselect.utils.pickling import register_lazy_import_reducer

register_lazy_import_reducer()


def check_n_jobs(n_jobs: object) -> None:
    """Raise `OptionError` unless `n_jobs` is None or a non-zero integer."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise OptionError(
            f"n_jobs={n_jobs!r} cannot be used. Give a number of workers, or -1 for every core."
        )


def run_jobs[T](
    job: Callable[..., T],
    arguments: Iterable[tuple],
    n_jobs: int | None,
    *,
    prefer: str = "processes",
) -> Iterator[T]:
    """Yield `job(*args)` for each tuple in `arguments`, in order.

    `job` may run in another process, so it must return its results instead of mutating inputs.

    >>> list(run_jobs(pow, [(2, 3), (3, 2)], 2, prefer="threads"))
    [8, 9]
    """
    check_n_jobs(n_jobs)
    if n_jobs == 1:
        return starmap(job, arguments)
    parallel = Parallel(n_jobs, prefer=prefer, return_as="generator")
    return parallel(delayed(job)(*args) for args in arguments)
