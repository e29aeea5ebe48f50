"""Scoring a run's stored weights anew. Nothing is trained, and nothing is written."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from permlab.data import FileTask, SyntheticTask
from permlab.data.seen_rows import LEFT_OUT_AS_SEEN, NOT_CHECKED
from permlab.data.splits.stratified import OVERLAP, SPLIT_RULES, TEST
from permlab.data.tasks.file_task import as_paths
from permlab.data.tasks.lone_test_file import LoneTestFile
from permlab.data.tasks.protocol import Coding
from permlab.errors import PermlabError, SettingError
from permlab.runs.fingerprint import Fingerprinter
from permlab.runs.folder import StoredRun
from permlab.runs.log import Say, quiet_lightning
from permlab.runs.plan import Plan
from permlab.seeds import derive_seed, seed_all
from permlab.training import Learner, TaskData
from permlab.training.builders import build_data, build_metrics, notes_on_metrics
from permlab.training.leaks import held_out_splits
from permlab.training.loading import trained_model
from permlab.training.look_ahead import check_look_ahead
from permlab.training.process import preserving_global_state
from permlab.training.row_record import seen_at_start, seen_by
from permlab.training.testing import Tester, TestResults
from permlab.training.trainer_settings import TrainerSettings
from permlab.training.trust import Trust, targets_in
from permlab.training.users_datamodule import DataModuleTask
from permlab.training.warm_start import input_mismatch

_ROWS_THAT_MAY_DIFFER = 0.02  # near ties can fall either way on another machine
_BUILT_SECTIONS = ("model", "task", "metrics")


def rescore(run: StoredRun, plan: Plan, trust: Trust, say: Say) -> dict[str, float | None]:
    """The run's test scores under `plan`, which differs from the run's own only in how it tests."""
    config, trained = plan.config, run.plan.config
    # What the command itself names needs no trust.
    trust.check(run.path, targets_in(trained, *_BUILT_SECTIONS) & targets_in(config, *_BUILT_SECTIONS))
    test_path = config["task"].get("test_path")
    has_new_file = test_path and (test_path != trained["task"].get("test_path") or _has_changed(run, plan, "test_path"))
    is_packaged = config["task"]["_target_"] == "permlab.data.FileTask"  # a user's task may read in its own way
    if _has_lost_its_data(run, plan) and not (has_new_file and is_packaged):
        remedy = "If it has moved, name it in task.path."
        if is_packaged:
            remedy += " Or name a new file in task.test_path."
        raise PermlabError(
            f"{_paths_of(plan)} has changed or is gone since {run.path} was trained, so its test rows are not "
            f"known. {remedy}"
        )
    with preserving_global_state(), quiet_lightning(), trust.importing(run):
        settings = TrainerSettings.of(config["trainer"])
        torch.set_num_threads(settings.threads)
        predictor = trained_model(run, trust, config)
        coding = Coding(predictor.spec, run.encoding)
        data = _with_new_test_file(run, plan, coding) if has_new_file else own_data(run, plan, coding)
        has_new_count = config["data"]["test_rows"] != trained["data"]["test_rows"]
        if has_new_count and isinstance(data.task, FileTask | LoneTestFile | DataModuleTask):
            raise SettingError(f"data.test_rows has no effect on {run.path}, whose task has test rows of its own.")
        if has_new_count:
            data.splits = held_out_splits(data, plan, seen_by(run, []), sides=(TEST,))
        if run.result.chance_by_length:  # a task may offer further lengths than the run was tested at
            wanted = {*config["task"].get("test_lengths", data.splits.lengths), *map(int, run.result.chance_by_length)}
            lengths = {length: batches for length, batches in data.splits.lengths.items() if length in wanted}
            data.splits = replace(data.splits, lengths=lengths)
        learner = Learner(predictor, data.spec, metrics=build_metrics(config, data.spec))
        for note in notes_on_metrics(plan, learner.metrics, data.splits):
            say(note)
        tester = Tester(learner, data, _device(settings, is_stored=config["trainer"] == trained["trainer"]), say)
        seed_all(derive_seed(config["seed"], "testing"))
        for batch in data.splits.test:
            check_look_ahead(predictor, batch)
        scores = tester.scores(tester.score(data.splits.test))
    for note in data.splits.notes:
        if note.startswith((OVERLAP, LEFT_OUT_AS_SEEN, NOT_CHECKED)):
            say(note)
    if not (has_new_file or has_new_count or isinstance(data.task, SyntheticTask)):  # which draws its rows afresh
        _check_same_rows(run, scores)
    return scores.metrics


def _device(settings: TrainerSettings, is_stored: bool) -> torch.device:
    """The first of `trainer.devices`. A run may have trained on a GPU that this machine lacks."""
    try:
        kind = replace(settings, precision="32-true").device_type()
    except SettingError:
        if not is_stored:
            raise
        return torch.device("cpu")
    return torch.device(kind, settings.devices[0]) if isinstance(settings.devices, list) else torch.device(kind)


def _has_changed(run: StoredRun, plan: Plan, setting: str) -> bool:
    """Return True if a file that the task's `setting` names is gone, or is not one that the run had."""
    known = set(run.plan.fingerprint.data.values())
    now = set(Fingerprinter([])({f"task.{setting}": plan.config["task"][setting]}).data.values())
    return bool(known) and not (now and now <= known)


def _paths_of(plan: Plan) -> str:
    return " or ".join(map(str, as_paths(plan.config["task"]["path"])))


def _has_lost_its_data(run: StoredRun, plan: Plan) -> bool:
    return "path" in plan.config["task"] and _has_changed(run, plan, "path")


def own_data(run: StoredRun, plan: Plan, coding: Coding) -> TaskData:
    """The run's data, split as they were in training."""
    if _has_lost_its_data(run, plan):
        raise PermlabError(f"{_paths_of(plan)} has changed or is gone since the run was trained.")
    seen = seen_at_start(run)
    data = _readable_data(run, plan, coding, seen=seen)
    data.splits = held_out_splits(data, plan, seen)
    return data


def _with_new_test_file(run: StoredRun, plan: Plan, coding: Coding) -> TaskData:
    """Data whose test rows are those of task.test_path that the run has not seen."""
    task = plan.config["task"]
    training_files: list[Path] = as_paths(task["path"]) if task.get("path") else []
    seen = seen_by(run, as_paths(task["test_path"]), training_files)
    if not _has_lost_its_data(run, plan):
        # Where the run's rows are known, the others of its training file may be tested.
        data = _readable_data(run, plan, coding, keeps_copies=not seen.unknown)
    else:
        data = TaskData(LoneTestFile(as_paths(task["test_path"]), coding, _reading_changes(run, plan)))
    data.splits = held_out_splits(data, plan, seen, sides=(TEST,))
    return data


def _reading_changes(run: StoredRun, plan: Plan) -> dict[str, Any]:
    """The task's settings, other than its paths, that differ from the run's."""
    trained = run.plan.config["task"]
    changed = {name: value for name, value in plan.config["task"].items() if value != trained.get(name, value)}
    return {name: value for name, value in changed.items() if name not in ("path", "test_path")}


def _readable_data(run: StoredRun, plan: Plan, coding: Coding, **data_settings: Any) -> TaskData:
    """The plan's rows, coded for the run's weights."""
    settings = TrainerSettings.of(plan.config["trainer"])
    split_rules = coding.encoding.get("split_rules", SPLIT_RULES)
    schema = None if _reading_changes(run, plan) else coding.encoding
    data = build_data(plan, settings, like=coding, split_rules=split_rules, schema=schema, **data_settings)
    difference = input_mismatch(coding, data)
    known, needed = (encoding.get("classes") or [] for encoding in (coding.encoding, data.splits.encoding or {}))
    if new := [name for name in needed if name not in known]:
        raise SettingError(
            f"The run in {run.path} has no output for the class {new[0]!r}. Leave that class out of the file, or use "
            "`permlab inspect` or `permlab audit --data`, which count its rows as missed."
        )
    if (data.spec.outputs, data.spec.regression) != (coding.spec.outputs, coding.spec.regression):
        difference = difference or f"it has {coding.spec.outputs} outputs, and these rows need {data.spec.outputs}"
    if difference:
        raise SettingError(
            f"These settings change the vocabulary or the outputs, so {run.path} cannot be scored with them: "
            f"{difference}. Train with them instead."
        )
    return data


def reproduces_stored_scores(run: StoredRun, scores: np.ndarray, rows: np.ndarray, total: int) -> bool:
    """Whether the run had `total` test rows, and stored these `scores` for these `rows`."""
    stored = run.test_rows["score"]
    return len(stored) == total and np.isclose(stored[rows], scores, 1e-2, 1e-4).mean() >= 1 - _ROWS_THAT_MAY_DIFFER


def _check_same_rows(run: StoredRun, scores: TestResults) -> None:
    """The code that reads, splits or scores the rows may have changed since the run was trained."""
    if f"{run.result.metric}_without_copies" in run.result.metrics:  # it also scored copies, which are left out now
        return
    found = np.asarray(scores.by_row["score"])
    has_same_groups = np.array_equal(run.test_rows["group"], scores.by_row["group"])
    if not (has_same_groups and reproduces_stored_scores(run, found, np.arange(len(found)), len(found))):
        raise PermlabError(
            f"The stored scores of {run.path} do not come out again, so these may not be its test rows. Restore its "
            "code and data, name a file in task.test_path, or train it again."
        )
