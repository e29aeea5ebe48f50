"""Timing whole commands. Run benchmarks only while nothing else runs."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

PERMLAB = [sys.executable, "-m", "permlab"]


class Measurement(NamedTuple):
    seconds: float
    megabytes: list[float]  # of the largest process, every tenth of a second
    output: str


def measure(command: list[str], source: str | None = None, status: int = 0) -> Measurement:
    """Run `command` in an empty folder, with the permlab in the folder `source` if one is given."""
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start, sizes = time.perf_counter(), []
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes.append(
                    max(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 2**20
                )
                process.wait(0.1)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
    if process.returncode != status:
        sys.exit(text)
    return Measurement(seconds, sizes, text)
