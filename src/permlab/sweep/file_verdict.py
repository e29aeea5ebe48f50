"""Run the quick learners on a file that a command's settings describe: for `permlab ask`, or beside a sweep."""

from contextlib import suppress
from pathlib import Path

from rich.console import Console

from permlab.data.files.settings import DEFAULT_SHARES
from permlab.data.holdouts import holdout_of
from permlab.data.seen_rows import SeenRows
from permlab.data.splits.stratified import TEST
from permlab.data.tasks.file_task import FileTask
from permlab.errors import PermlabError, SettingError, too_little_memory
from permlab.report.sweep_verdict import StoredPanel
from permlab.runs.folder import StoredRun, stored_plans
from permlab.runs.plan import Plan
from permlab.runs.plugins import importing_from, locate
from permlab.runs.targets import build
from permlab.runs.writing import PAGE, SUMMARY, ReportFolder, make_writable
from permlab.sweep.planning import plan_sweep
from permlab.verdict.answer import Answer
from permlab.verdict.asking import MEMORY_ADVICE, ask
from permlab.verdict.panel import learner_files
from permlab.verdict.selection import Question

_DIFFERENT_TEST_ROWS = (
    "There is no verdict, since these runs and the quick learners have different test rows. That happens when "
    "init_from moves rows to training."
)


@too_little_memory(MEMORY_ADVICE)
def ask_about_file(overrides: list[str], metric: str | None, config_dir: Path | None) -> tuple[Answer, ReportFolder]:
    """Return the answer, and the folder for its report. An unusable folder is refused before any learner is fitted."""
    sweep = plan_sweep(["task=file", "output_dir=outputs/ask", *overrides], config_dir, multirun=False)
    plan = sweep.plans[0]
    config = plan.config
    data_seed = config["data"]["seed"]
    if config["seed"] and data_seed:
        raise SettingError("seed and data.seed mean the same to the quick learners. Give only one of them.")
    seed = config["seed"] or data_seed
    task = _file_task(plan)
    if task is None:
        raise SettingError(f"The quick learners need a task that reads a file, and not {config['task']['_target_']}.")

    output_dir = sweep.output_dir
    has_runs = output_dir.is_dir() and any(stored_plans(output_dir).values())
    if has_runs or (output_dir / ".sweeps").is_dir():
        raise SettingError(
            f"output_dir={output_dir} holds a sweep, whose report would be overwritten. Choose another folder."
        )
    folder = ReportFolder(output_dir, (PAGE, SUMMARY), plan.input_files)
    dataset = task.read(seed)
    make_writable(folder.path)

    # A user who sets the shares gets that one split in place of folds, even if they are the default shares.
    sets_shares = any(override.lstrip("+").startswith("task.split=[") for override in overrides)
    shares = task.shares if sets_shares or task.shares != DEFAULT_SHARES else None
    return ask(dataset, Question(seed, metric, sweep.margin, config_dir, shares=shares)), folder


@too_little_memory(MEMORY_ADVICE)
def store_panel(plan: Plan, run: StoredRun, config_dir: Path | None, console: Console) -> None:
    """Fit the quick learners, and store their scores on the test rows of `run`, which is the finished run of `plan`."""
    task = _file_task(plan)
    if task is None:
        console.print(f"The quick learners need task=file, so they are left out of task={plan.choices['task']}.")
        return
    path = StoredPanel.path(run.path.parent, run.result)
    # The file's name changes with the data and with permlab's code, but not with the user's learners.
    has_own_learners = bool(learner_files(config_dir))
    with suppress(OSError, PermlabError):  # a missing or damaged file is written again
        if not (has_own_learners or StoredPanel.read(path).details.get("has_own_learners")):
            return

    seed = plan.config["data"]["seed"]
    dataset = task.read(seed)
    is_test = holdout_of(dataset, dataset.has_many_items).subsets(task.shares, seed) == TEST
    index_of_id = {row_id: index for index, row_id in enumerate(task.row_ids(dataset).source[is_test])}
    run_ids = SeenRows.from_arrays(run.arrays(run.folder.row_ids)).runs[-1][TEST].source
    if not index_of_id.keys() >= set(run_ids):
        StoredPanel({}, {"objection": _DIFFERENT_TEST_ROWS}).write(path)
        return

    question = Question(seed, plan.verdict_metric, None, config_dir, shares=task.shares, for_sweep=True)
    answer = ask(dataset, question, progress=not console.quiet)
    details = answer.findings | {"has_own_learners": has_own_learners}
    if not answer.evidence:
        StoredPanel({}, details | {"objection": answer.sentence}).write(path)
        return
    if answer.verdict != "helps":  # a Transformer may still show a gain, so record that nothing was looked for
        details.update(where=None, patterns=None)
    StoredPanel.from_evidence(answer.evidence, details, [index_of_id[row_id] for row_id in run_ids]).write(path)


def _file_task(plan: Plan) -> FileTask | None:
    """Build the plan's task if it is a FileTask."""
    node = plan.config["task"]
    with importing_from(plan.code_paths):
        kind = locate(node["_target_"], "task")
        return build(node, "task", None, {}) if isinstance(kind, type) and issubclass(kind, FileTask) else None
