"""Fits in threads, which share the rows and need no start-up. The learners' inner loops release Python's lock."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_MOST_VALUES_AT_ONCE = 11_000_000  # in all running jobs; their features take several times as much memory
Job = TypeVar("Job")
Found = TypeVar("Found")


def in_threads(
    work: Callable[[Job], Found], jobs: Sequence[Job], size: int, on_progress: Callable[[float], None] | None = None
) -> list[Found]:
    """Do `work` on each job, which holds about `size` values. The learners' warnings are dropped."""
    threads = max(1, min(_thread_count(len(jobs)), _MOST_VALUES_AT_ONCE // size))
    libraries = ThreadpoolController()
    # OpenMP keeps a limit for each thread.
    pool = ThreadPoolExecutor(threads, initializer=lambda: libraries.limit(limits=1, user_api="openmp"))
    with libraries.limit(limits=1), quiet_learners():
        try:
            futures = [pool.submit(work, job) for job in jobs]
            for count, future in enumerate(as_completed(futures), 1):
                future.result()
                if on_progress:
                    on_progress(count / len(futures))
        finally:
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


@contextmanager
def quiet_learners() -> Iterator[None]:
    """Drop the warnings of fits that stop before they converge."""
    with warnings.catch_warnings():
        warnings.resetwarnings()  # scikit-learn copies every filter for each tree
        warnings.simplefilter("ignore")
        # scikit-learn swaps the filters within each fit, so one thread can leave another with none.
        warnings.showwarning = lambda *arguments, **keywords: None
        yield


def _thread_count(jobs: int) -> int:
    """As many as OMP_NUM_THREADS says, or one for each core."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdigit():
        return int(limit)
    cores = cpu_count()
    would_run_alone = jobs % cores == 1  # the last job, as the fifth fold on two cores
    return cores + would_run_alone
