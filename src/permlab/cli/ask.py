"""`permlab ask`: test whether order matters in a file."""

from argparse import Namespace
from pathlib import Path

from permlab.cli.options import file_arguments
from permlab.cli.train import train_and_report
from permlab.errors import SettingError
from permlab.report.table import short_path
from permlab.report.verdict_page import write_answer
from permlab.runs.plugins import config_folder
from permlab.scoring.metrics import scorer_named
from permlab.sweep.file_verdict import ask_about_file
from permlab.sweep.overrides import quote
from permlab.sweep.planning import plan_sweep


def run(options: Namespace) -> int:
    config_dir = config_folder(options.config_dir)
    files = file_arguments(options.arguments)
    arguments = [argument for argument in options.arguments if argument not in files]
    names = [argument.lstrip("+").partition("=")[0] for argument in arguments]
    if not files or "task.path" in names:
        raise SettingError(
            "Name the data file directly, as in `permlab ask data.csv`, and not with task.path. For a file of test "
            "rows, use task.test_path."
        )
    if "task.metric" in names:
        raise SettingError("Write metric= instead of task.metric=.")

    path = files[0] if len(files) == 1 else f"[{','.join(map(quote, files))}]"
    overrides = [f"task.path={path}"]
    metric = None
    for name, argument in zip(names, arguments, strict=True):
        if name == "metric":
            metric = scorer_named(argument.partition("=")[2]).name
        else:
            overrides.append(argument)

    if options.deep:
        if metric:
            overrides += _select_runs_by(metric, names)
        sweep = plan_sweep(["experiment=order_matters", *overrides], config_dir, command=options.command_line)
        return train_and_report(sweep)

    for name in names:
        if not name.startswith("task.") and name not in ("metric", "margin", "seed", "data.seed", "output_dir"):
            raise SettingError(
                f"{name} has no effect on the quick learners, which take only task.*, metric, margin, seed and "
                "output_dir. Drop it, or add --deep to train models too."
            )
    answer, folder = ask_about_file(overrides, metric, config_dir)
    print(*answer.notes, "", answer, sep="\n")
    title = ", ".join(Path(file).name for file in files)
    page = write_answer(answer, title, options.command_line, folder)
    print(f"Report: {short_path(page)}")
    return 0


def _select_runs_by(metric: str, names: list[str]) -> list[str]:
    """Return the overrides that make a sweep select and judge its runs by `metric`. `names` are the user's settings."""
    for name in ("metrics", "trainer.monitor"):
        if name in names:
            raise SettingError(
                f"metric= sets {name} itself, so you cannot give both. To log more metrics, drop metric= and write "
                f"metrics=[{metric},...] trainer.monitor=val/{metric}."
            )
    return [f"metrics=[{metric}]", f"trainer.monitor=val/{metric}"]
