"""`permlab inspect`."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

from permlab.commands.predict import reading_settings
from permlab.errors import SettingError
from permlab.inspection.inspecting import inspection_page
from permlab.runs.atomic import write_text

_LENGTHS = "task.test_lengths="


def inspect_run(folder: Path, files: list[Path], overrides: list[str], config_dir: Path | None, output: Path) -> None:
    if len(files) > 1:
        raise SettingError(f"Name one file, and not {len(files)}.")
    if output.is_dir() or any(output.exists() and file.exists() and output.samefile(file) for file in files):
        raise SettingError(f"--output {output} is a folder or the input file: name a page, such as inspect.html.")
    given = [line.removeprefix(_LENGTHS) for line in overrides if line.startswith(_LENGTHS)]
    if given and (files or not re.fullmatch(r"\[(\d+, *)*\d*\]", given[-1])):
        raise SettingError("Write task.test_lengths=[20,40], and name no file with it.")
    lengths = list(map(int, re.findall(r"\d+", given[-1]))) if given else None
    reading = [line for line in overrides if not line.startswith(_LENGTHS)]
    if reading and not files:
        raise SettingError(f"{reading[0]} is not allowed here: without a file, only task.test_lengths can be set.")

    with redirect_stdout(sys.stderr):  # a plug-in may print
        page = inspection_page(folder, files[0] if files else None, reading_settings(reading), lengths, config_dir)
    output.parent.mkdir(parents=True, exist_ok=True)
    write_text(output, page)
    print(f"Page: {output}")
