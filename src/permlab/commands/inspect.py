"""`permlab inspect`."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

from permlab.commands.outputs import default_page, output_file
from permlab.commands.predict import reading_settings
from permlab.errors import SettingError
from permlab.inspection.inspecting import inspection_page
from permlab.job.trust import Trust
from permlab.runs.folder import StoredRun

_LENGTHS = "task.test_lengths="


def inspect_run(run: StoredRun, files: list[Path], overrides: list[str], trust: Trust, output: Path | None) -> None:
    if len(files) > 1:
        raise SettingError(f"Name one file, and not {len(files)}.")
    file = files[0] if files else None
    given = [line.removeprefix(_LENGTHS) for line in overrides if line.startswith(_LENGTHS)]
    if given and (file or not re.fullmatch(r"\[(\d+, *)*\d*\]", given[-1])):
        raise SettingError("Write task.test_lengths=[20,40], and name no file with it.")
    lengths = list(map(int, re.findall(r"\d+", given[-1]))) if given else None
    reading = [line for line in overrides if not line.startswith(_LENGTHS)]
    if reading and not file:
        raise SettingError(f"{reading[0]} is not allowed here: without a file, only task.test_lengths can be set.")
    page = output_file(output or default_page("inspect"), run, file, trust.config_dir)

    with redirect_stdout(sys.stderr):  # a plug-in may print
        html = inspection_page(run, file, reading_settings(reading), lengths, trust)
    page.write(html)
    print(f"Page: {page.path}")
