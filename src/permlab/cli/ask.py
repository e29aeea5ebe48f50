"""`permlab ask`."""

from argparse import Namespace
from pathlib import Path

from permlab.cli.options import files_among
from permlab.cli.train import train_and_report
from permlab.errors import SettingError
from permlab.report.answer_page import write_answer
from permlab.report.terminal import short_path
from permlab.runs.plugins import config_folder
from permlab.scoring.metrics import scorer_named
from permlab.sweep.overrides import quote
from permlab.sweep.planning import plan_sweep
from permlab.sweep.quick_learners import ask_about_file, with_metric

_FIRST_WORDS = ("Read ", "Input:", "Label:", "Held out:", "Warning:")


def run(options: Namespace) -> int:
    config_dir = config_folder(options.config_dir)
    files = files_among(options.words)
    settings = [word for word in options.words if word not in files]
    if not files or _setting(settings, "task.path"):
        raise SettingError("Name a file or several, without task.path=. A file of test rows goes in task.test_path.")
    if _setting(settings, "task.metric"):
        raise SettingError("Write metric=, without task.")

    metric_words = _setting(settings, "metric")
    metric = scorer_named(metric_words[-1].partition("=")[2]).name if metric_words else None
    path = files[0] if len(files) == 1 else f"[{','.join(map(quote, files))}]"
    overrides = [f"task.path={path}", *(word for word in settings if word not in metric_words)]

    if options.deep:
        if metric:
            overrides = with_metric(overrides, metric)
        sweep = plan_sweep(["experiment=order_matters", *overrides], config_dir, command=options.command_line)
        return train_and_report(sweep)

    answer, folder = ask_about_file(overrides, metric, config_dir)
    print(_in_paragraphs(answer.notes), answer, sep="\n\n")
    names = ", ".join(Path(file).name for file in files)
    page = write_answer(answer, names, options.command_line, folder)
    print(f"Report: {short_path(page)}")
    return 0


def _in_paragraphs(notes: list[str]) -> str:
    """A line each for the file, the input, the label and the split, with the notes that belong to it."""
    text = ""
    for note in notes:
        text += ("\n" if note.startswith(_FIRST_WORDS) else " ") + note
    return text.strip()


def _setting(words: list[str], name: str) -> list[str]:
    """The words that set `name`."""
    return [word for word in words if word.lstrip("+").startswith(f"{name}=")]
