"""Scoring a run's stored weights anew. Nothing is trained, and nothing is written."""

import numpy as np
import torch

from permlab.data import FileTask, SyntheticTask
from permlab.data.splitting import OVERLAP
from permlab.data.tasks.file_task import as_paths
from permlab.data.tasks.lone_test_file import LoneTestFile
from permlab.data.tasks.protocol import Coding
from permlab.errors import PermlabError, SettingError
from permlab.job.callers_process import as_a_guest
from permlab.job.learner_building import build_metrics
from permlab.job.loading import trained_model
from permlab.job.run_log import Say, quiet_lightning
from permlab.job.scoring import Scores, Tester
from permlab.job.task_loading import build_data, other_inputs
from permlab.runs.fingerprint import Fingerprinter
from permlab.runs.folder import RunFolder
from permlab.runs.plan import Plan
from permlab.runs.plugins import importing_from
from permlab.seeds import derive_seed, seed_all
from permlab.training import Learner, TaskData
from permlab.training.fitting import TrainerSettings
from permlab.training.look_ahead import check_look_ahead
from permlab.training.users_data_module import DataModuleTask

_ROWS_THAT_MAY_DIFFER = 0.02  # near ties can fall either way on another machine


def rescore(run: RunFolder, trained: Plan, plan: Plan, say: Say) -> dict[str, float | None]:
    """`plan` differs from the run's own, `trained`, only in how it tests."""
    config, known_files = plan.config, set(trained.fingerprint.data.values())
    was, now = (each.config["task"].get("test_path") for each in (trained, plan))
    has_new_file = now and (now != was or not _digests(plan, "test_path") <= known_files)
    is_gone = "path" in config["task"] and known_files and not _digests(plan, "path") & known_files
    is_packaged = config["task"]["_target_"] == "permlab.data.FileTask"  # a user's task may read in its own way
    if is_gone and not (has_new_file and is_packaged):
        raise PermlabError(
            f"{config['task']['path']} has changed or is gone since {run.path} was trained, so its test rows are not "
            "known. If it has moved, name it in task.path." + " Or name a new file in task.test_path." * is_packaged
        )
    with as_a_guest(), quiet_lightning(), importing_from(plan.code_paths):
        settings = TrainerSettings.of(config["trainer"])
        torch.set_num_threads(settings.threads)
        predictor = trained_model(run, plan)
        coding = Coding(predictor.spec, run.stored_encoding())
        data = _test_file_alone(trained, plan, coding) if is_gone else readable_data(run, plan, coding)
        learner = Learner(predictor, data.spec, metrics=build_metrics(config, data.spec))
        has_gpu = torch.cuda.is_available() and settings.accelerator != "cpu"
        tester = Tester(learner, data, torch.device("cuda" if has_gpu else "cpu"), say)
        seed_all(derive_seed(config["seed"], "testing"))
        for batch in data.splits.test:
            check_look_ahead(predictor, batch)
        scores = tester.scores(tester.tally(data.splits.test))
    for note in data.splits.notes:
        if note.startswith(OVERLAP):
            say(note)
    has_new_count = config["data"]["test_rows"] != trained.config["data"]["test_rows"]
    if has_new_count and isinstance(data.task, FileTask | LoneTestFile | DataModuleTask):
        raise SettingError(f"data.test_rows has no effect on {run.path}, whose task has test rows of its own.")
    if not (has_new_file or has_new_count or isinstance(data.task, SyntheticTask)):  # whose rows are never trained on
        _check_same_rows(run, scores)
    return scores.metrics


def _digests(plan: Plan, setting: str) -> set[str]:
    return set(Fingerprinter([])({f"task.{setting}": plan.config["task"][setting]}).data.values())


def _test_file_alone(trained: Plan, plan: Plan, coding: Coding) -> TaskData:
    task = plan.config["task"]
    changed = {name: value for name, value in task.items() if value != trained.config["task"].get(name, value)}
    given = {name: value for name, value in changed.items() if name not in ("path", "test_path")}
    return TaskData(LoneTestFile(as_paths(task["test_path"]), coding, given))


def readable_data(run: RunFolder, plan: Plan, coding: Coding) -> TaskData:
    """The plan's rows, coded for the run's weights."""
    data = build_data(plan, TrainerSettings.of(plan.config["trainer"]), coding, None)
    difference = other_inputs(coding, data)
    known, needed = (encoding.get("classes") or [] for encoding in (coding.encoding, data.splits.encoding or {}))
    if new := [name for name in needed if name not in known]:
        difference = f"it has no output for the class {new[0]!r}"
    elif (data.spec.outputs, data.spec.regression) != (coding.spec.outputs, coding.spec.regression):
        difference = difference or f"it has {coding.spec.outputs} outputs, and these rows need {data.spec.outputs}"
    if difference:
        raise SettingError(
            f"These settings change the vocabulary or the outputs, so {run.path} cannot be scored with them: "
            f"{difference}. Train with them instead."
        )
    return data


def come_out_again(run: RunFolder, scores: np.ndarray, rows: np.ndarray, total: int) -> bool:
    """Whether the run had `total` test rows, and stored these `scores` for these `rows`."""
    with np.load(run.test_rows) as file:
        stored = file["score"]
    return len(stored) == total and np.isclose(stored[rows], scores, 1e-2, 1e-4).mean() >= 1 - _ROWS_THAT_MAY_DIFFER


def _check_same_rows(run: RunFolder, scores: Scores) -> None:
    """The task's code or data may have changed, and release 1.0.0 split files in another way."""
    found = np.asarray(scores.by_row["score"])
    with np.load(run.test_rows) as stored:
        has_same_groups = np.array_equal(stored["group"], scores.by_row["group"])
    if not (has_same_groups and come_out_again(run, found, np.arange(len(found)), len(found))):
        raise PermlabError(
            f"The stored scores of {run.path} do not come out again, so these may not be its test rows. Restore its "
            "code and data, name a file in task.test_path, or train it again."
        )
