"""`permlab inspect`."""

import re
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from permlab.cli.options import best_run, files_among, trust_of
from permlab.cli.outputs import default_page, output_file
from permlab.cli.predict import reading_settings
from permlab.errors import SettingError
from permlab.report.inspection.inspecting import inspection_page
from permlab.settings import user_path

_LENGTHS = "task.test_lengths="


def run(options: Namespace) -> None:
    trust = trust_of(options)
    stored = best_run(options.folder)
    files = files_among(options.words)
    overrides = [word for word in options.words if word not in files]
    if len(files) > 1:
        raise SettingError(f"Name one file, and not {len(files)}.")
    file = user_path(files[0]) if files else None
    given = [line.removeprefix(_LENGTHS) for line in overrides if line.startswith(_LENGTHS)]
    if given and (file or not re.fullmatch(r"\[(\d+, *)*\d*\]", given[-1])):
        raise SettingError("Write task.test_lengths=[20,40], and name no file with it.")
    lengths = list(map(int, re.findall(r"\d+", given[-1]))) if given else None
    reading = [line for line in overrides if not line.startswith(_LENGTHS)]
    if reading and not file:
        raise SettingError(f"{reading[0]} is not allowed here: without a file, only task.test_lengths can be set.")
    page = output_file(options.output or default_page("inspect"), stored, file, trust.config_dir)

    with redirect_stdout(sys.stderr):  # a plug-in may print
        html = inspection_page(stored, file, reading_settings(reading), lengths, trust)
    page.write(html)
    print(f"Page: {page.path}")
