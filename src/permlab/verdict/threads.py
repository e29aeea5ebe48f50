"""Fits in threads, which share the rows and need no start-up. The learners' inner loops release Python's lock."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_MOST_PARALLEL_ELEMENTS = 8_000_000  # features take about a kilobyte for each
Job = TypeVar("Job")
Found = TypeVar("Found")


def in_threads(
    work: Callable[[Job], Found], jobs: Sequence[Job], elements: int, on_progress: Callable[[float], None] | None = None
) -> list[Found]:
    """Each job holds about so many `elements`. The learners' warnings are dropped."""
    cores = cpu_count()
    would_run_alone = len(jobs) % cores == 1  # the last job, as the fifth fold on two cores
    threads = max(1, min(cores + would_run_alone, _MOST_PARALLEL_ELEMENTS // elements))
    libraries = ThreadpoolController()
    # OpenMP keeps a limit for each thread.
    pool = ThreadPoolExecutor(threads, initializer=lambda: libraries.limit(limits=1, user_api="openmp"))
    with libraries.limit(limits=1), warnings.catch_warnings():
        warnings.resetwarnings()  # scikit-learn copies every filter for each tree
        warnings.simplefilter("ignore")  # of fits that stop before they converge
        # scikit-learn swaps the filters within each fit, so one thread can leave another with none.
        warnings.showwarning = lambda *arguments, **keywords: None
        try:
            futures = [pool.submit(work, job) for job in jobs]
            for count, future in enumerate(as_completed(futures), 1):
                future.result()
                if on_progress:
                    on_progress(count / len(futures))
        finally:
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]
