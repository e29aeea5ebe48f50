"""The panel of quick learners on a file, as a command's settings describe it: alone, or beside a sweep's runs."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from rich.console import Console

from permlab.data.files.settings import USUAL_SHARES
from permlab.data.seen_rows import SeenRows
from permlab.data.splits.holdouts import holdout_of
from permlab.data.splits.stratified import TEST
from permlab.data.tasks.file_task import FileTask
from permlab.errors import PermlabError, SettingError, too_little_memory
from permlab.runs.folder import StoredRun, stored_plans
from permlab.runs.plan import Plan
from permlab.runs.plugins import importing_from, locate
from permlab.runs.targets import build
from permlab.runs.writing import PAGE, SUMMARY, ReportFolder, make_writable
from permlab.sweep.planning import plan_sweep
from permlab.verdict.answer import Answer
from permlab.verdict.asking import LESS_MEMORY, ask
from permlab.verdict.panel import has_learner_files
from permlab.verdict.selection import Question
from permlab.verdict.stored_panel import StoredPanel

_OTHER_SPLIT = (
    "There is no verdict, since these runs were tested on other rows than the quick learners would be, as happens when "
    "init_from moves rows to training."
)


@too_little_memory(LESS_MEMORY)
def ask_about_file(overrides: list[str], metric: str | None, config_dir: Path | None) -> tuple[Answer, ReportFolder]:
    """The answer, and the folder that is to hold its report, which is made before the work starts."""
    for name in (line.lstrip("+").partition("=")[0] for line in overrides):
        if not name.startswith("task.") and name not in ("output_dir", "seed", "data.seed", "margin"):
            raise SettingError(
                f"{name} has no effect on the quick learners: set task.*, metric, margin, seed or output_dir, or add "
                "--deep."
            )
    sweep = plan_sweep(["task=file", "output_dir=outputs/ask", *overrides], config_dir, multirun=False)
    config = sweep.plans[0].config
    if config["seed"] and config["data"]["seed"]:
        raise SettingError("seed and data.seed mean the same to the quick learners: give one.")
    seed, task = config["seed"] or config["data"]["seed"], _task_of(sweep.plans[0])
    if task is None:
        raise SettingError(f"The quick learners need a file, and not {config['task']['_target_']}.")
    has_runs = sweep.output_dir.is_dir() and any(stored_plans(sweep.output_dir).values())
    if has_runs or (sweep.output_dir / ".sweeps").is_dir():
        raise SettingError(
            f"output_dir={sweep.output_dir} holds a sweep, whose report this would replace: choose another folder."
        )
    folder = ReportFolder(sweep.output_dir, (PAGE, SUMMARY), sweep.plans[0].input_files)
    dataset = task.read(seed)
    make_writable(folder.path)
    has_own_shares = (
        any(line.lstrip("+").startswith("task.split=[") for line in overrides) or task.shares != USUAL_SHARES
    )
    question = Question(seed, metric, sweep.margin, config_dir, shares=task.shares if has_own_shares else None)
    return ask(dataset, question), folder


def with_metric(overrides: list[str], metric: str) -> list[str]:
    """Those of a sweep whose runs are chosen and judged by `metric`."""
    if taken := {line.lstrip("+").partition("=")[0] for line in overrides} & {"metrics", "trainer.monitor"}:
        raise SettingError(
            f"metric= sets {min(taken)} itself. Drop one, as in metrics=[{metric},...] trainer.monitor=val/{metric}."
        )
    return [*overrides, f"metrics=[{metric}]", f"trainer.monitor=val/{metric}"]


@too_little_memory(LESS_MEMORY)
def store_panel(plan: Plan, run: StoredRun, config_dir: Path | None, console: Console) -> None:
    """Fit the quick learners, and store their scores on the test rows of `run`, which is the finished run of `plan`."""
    task, seed = _task_of(plan), plan.config["data"]["seed"]
    if task is None:
        console.print(f"The quick learners need task=file, so they are left out of task={plan.choices['task']}.")
        return
    path = StoredPanel.path(run.path.parent, run.result)
    # The name covers the data and permlab's code, but not the user's learners.
    has_own_learners = has_learner_files(config_dir)
    with suppress(OSError, PermlabError):  # it is missing or damaged
        if not (has_own_learners or StoredPanel.read(path).details.get("has_own_learners")):
            return
    dataset = task.read(seed)
    tested = np.flatnonzero(holdout_of(dataset, dataset.has_many_items).sides(task.shares, seed) == TEST)
    positions = {line: at for at, line in enumerate(task.row_ids(dataset).source[tested])}
    run_lines = SeenRows.from_arrays(run.arrays(run.folder.row_ids)).runs[-1][TEST].source
    if not positions.keys() >= set(run_lines):
        StoredPanel({}, {"objection": _OTHER_SPLIT}).write(path)
        return
    question = Question(seed, plan.verdict_metric, None, config_dir, shares=task.shares, is_beside_runs=True)
    answer = ask(dataset, question, progress=not console.quiet)
    details = answer.findings | {"has_own_learners": has_own_learners}
    if not answer.evidence:
        StoredPanel({}, details | {"objection": answer.sentence}).write(path)
        return
    if answer.verdict != "helps":  # a Transformer may yet show a gain, for which nothing was searched
        details |= {"where": None, "patterns": None}
    StoredPanel.of(answer.evidence, details, [positions[line] for line in run_lines]).write(path)


def _task_of(plan: Plan) -> FileTask | None:
    node = plan.config["task"]
    with importing_from(plan.code_paths):
        kind = locate(node["_target_"], "task")
        return build(node, "task", None, {}) if isinstance(kind, type) and issubclass(kind, FileTask) else None
