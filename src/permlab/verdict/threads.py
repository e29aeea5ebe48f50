"""Run fits in threads. Threads share the rows and start at once, and the learners' inner loops release the GIL."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_MAX_VALUES_AT_ONCE = 11_000_000  # over all running jobs, whose features take several times as much memory
JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")


def in_threads(
    work: Callable[[JobT], ResultT],
    jobs: Sequence[JobT],
    job_size: int = 1,
    on_progress: Callable[[float], None] | None = None,
) -> list[ResultT]:
    """Return `work(job)` for each job, with warnings silenced.

    `job_size` is about how many values a job holds in memory, and large jobs get fewer threads. `on_progress` receives
    the share of the jobs that are done.
    """
    threads = max(1, min(_thread_count(len(jobs)), _MAX_VALUES_AT_ONCE // job_size))
    libraries = ThreadpoolController()
    # OpenMP keeps a separate limit for each thread.
    pool = ThreadPoolExecutor(threads, initializer=lambda: libraries.limit(limits=1, user_api="openmp"))
    results = []
    with libraries.limit(limits=1), quiet_learners(), pool:
        for result in pool.map(work, jobs):  # an error or Ctrl-C cancels the jobs that have not started
            results.append(result)
            if on_progress:
                on_progress(len(results) / len(jobs))
    return results


@contextmanager
def quiet_learners() -> Iterator[None]:
    """Silence warnings, such as those of fits that stop before they converge."""
    with warnings.catch_warnings():
        warnings.resetwarnings()  # scikit-learn copies every filter for each tree
        warnings.simplefilter("ignore")
        # scikit-learn swaps the filters within each fit, so one thread can leave another with no filter.
        warnings.showwarning = lambda *arguments, **keywords: None
        yield


def _thread_count(jobs: int) -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise about one thread for each core."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdigit():
        return int(limit)
    cores = cpu_count()
    last_job_would_run_alone = jobs % cores == 1  # as the fifth fold would on two cores
    return cores + last_job_would_run_alone
