"""`permlab inspect`: write a page about one trained run."""

import re
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from permlab.cli.options import best_run, default_page, file_arguments, output_file, trust_of
from permlab.cli.predict import reading_settings
from permlab.errors import SettingError
from permlab.settings import user_path
from permlab.training.inspection.page import inspection_page


def run(options: Namespace) -> None:
    trust = trust_of(options)
    stored = best_run(options.folder)
    files = file_arguments(options.arguments)
    if len(files) > 1:
        raise SettingError(f"Name one file, not {len(files)}.")
    file = user_path(files[0]) if files else None

    lengths = None
    reading = []
    for argument in options.arguments:
        name, _, value = argument.partition("=")
        if name == "task.test_lengths":
            if file or not re.fullmatch(r"\[(\d+, *)*\d*\]", value):
                raise SettingError("Write the lengths as in task.test_lengths=[20,40], and do not name a file as well.")
            lengths = list(map(int, re.findall(r"\d+", value)))
        elif not file:
            raise SettingError(f"{argument} is not allowed here: without a file, only task.test_lengths can be set.")
        elif argument not in files:
            reading.append(argument)
    page = output_file(options.output or default_page("inspect"), stored, file, trust.config_dir)

    with redirect_stdout(sys.stderr):  # a plug-in may print
        html = inspection_page(stored, file, reading_settings(reading), lengths, trust)
    page.write(html)
    print(f"Page: {page.path}")
