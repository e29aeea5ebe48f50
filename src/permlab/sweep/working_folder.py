"""The folder in which a sweep keeps its jobs and its copy of the data while it runs."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

JOB_LIST = "jobs"  # of those that were sent to a cluster


@contextmanager
def working_folder(output_dir: Path) -> Iterator[Path]:
    """A new one. Those of sweeps that were killed are cleared, and a live sweep is known by its lock."""
    sweeps = output_dir / ".sweeps"
    with ExitStack() as alive:
        with FileLock(sweeps / "folders.lock"):
            for other in filter(Path.is_dir, sweeps.glob("tmp*")):
                _clear_if_dead(other)
            folder = Path(tempfile.mkdtemp(prefix="tmp", dir=sweeps))
            alive.callback(_clear, folder)
            alive.enter_context(FileLock(folder / "alive.lock"))
        (folder / "progress").mkdir()
        yield folder


def _clear_if_dead(folder: Path) -> None:
    with suppress(Timeout, OSError):
        with FileLock(folder / "alive.lock", timeout=0):
            has_jobs = (folder / JOB_LIST).exists()
        if has_jobs:  # they outlive their sweep and need their jobs, but can read the data again
            for copy in folder.glob("*.dataset"):
                copy.unlink()
        else:
            _clear(folder)


def _clear(folder: Path) -> None:
    shutil.rmtree(folder / "progress", ignore_errors=True)
    with suppress(OSError):
        for file in filter(Path.is_file, list(folder.iterdir())):
            file.unlink()
        folder.rmdir()  # it stays if it holds a launcher's logs
