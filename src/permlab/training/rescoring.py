"""Scoring a stored run's weights again, for `permlab evaluate` and `inspect`. Nothing is trained or written."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from permlab.data import FileTask, SyntheticTask
from permlab.data.protocol import Preprocessing
from permlab.data.seen_rows import NOT_CHECKED
from permlab.data.splits.stratified import OVERLAP, SPLIT_RULES, TEST
from permlab.data.tasks.file_task import as_paths
from permlab.data.tasks.lone_test_file import LoneTestFile
from permlab.data.unseen_splits import LEFT_OUT_AS_SEEN
from permlab.errors import PermlabError, SettingError
from permlab.runs.fingerprint import Fingerprinter
from permlab.runs.folder import StoredRun
from permlab.runs.plan import Plan
from permlab.runs.progress import Say, quiet_lightning
from permlab.seeds import derive_seed, seed_all
from permlab.training.builders import TrainerSettings, build_data, build_metrics, positive_class_notes
from permlab.training.datamodule import TaskData
from permlab.training.leakage import seen_at_start, seen_by, splits_without_leaks
from permlab.training.loading import trained_model
from permlab.training.module import Learner
from permlab.training.process import preserving_global_state
from permlab.training.testing import Tester, TestResults
from permlab.training.trust import Trust, targets_in
from permlab.training.users_datamodule import DataModuleTask
from permlab.training.weight_reuse import input_mismatch

_MIN_SHARE_REPRODUCED = 0.98  # of the rows' scores, since near ties can fall either way on another machine
_BUILT_SECTIONS = ("model", "task", "metrics")


def rescore(run: StoredRun, plan: Plan, trust: Trust, say: Say) -> dict[str, float | None]:
    """Return the run's test scores under `plan`, which differs from the run's own only in settings for testing."""
    config = plan.config
    stored_config = run.plan.config
    # Targets that the command itself names need no trust.
    trust.check(run.path, targets_in(stored_config, *_BUILT_SECTIONS) & targets_in(config, *_BUILT_SECTIONS))
    test_path = config["task"].get("test_path")
    has_new_file = test_path and (
        test_path != stored_config["task"].get("test_path") or _has_changed(run, plan, "test_path")
    )
    has_new_row_count = config["data"]["test_rows"] != stored_config["data"]["test_rows"]
    can_read_test_file_alone = config["task"]["_target_"] == "permlab.data.FileTask"  # and not a subclass
    if not (has_new_file and can_read_test_file_alone):
        alternative = " Or name a new file in task.test_path." if can_read_test_file_alone else ""
        _check_data_unchanged(run, plan, f" If it has moved, name it in task.path.{alternative}")

    with preserving_global_state(), quiet_lightning(), trust.importing(run):
        settings = TrainerSettings.from_config(config["trainer"])
        torch.set_num_threads(settings.threads)
        predictor = trained_model(run, trust, config)
        preprocessing = Preprocessing(predictor.spec, run.encoding)
        if has_new_file:
            data = _data_with_new_test_file(run, plan, preprocessing)
        else:
            data = original_data(run, plan, preprocessing)
        if has_new_row_count:
            if isinstance(data.task, FileTask | LoneTestFile | DataModuleTask):
                raise SettingError(f"data.test_rows has no effect on {run.path}, whose task has its own test rows.")
            data.splits = splits_without_leaks(data, plan, seen_by(run), subsets=(TEST,))
        _drop_untested_lengths(data, run, config["task"])

        splits = data.splits
        # A built-in score is reported at further lengths only if it is monitored. Chosen metrics always are.
        monitor = settings.monitor if run.result.monitor.name in run.result.objective.scores else None
        learner = Learner(predictor, splits.spec, metrics=build_metrics(config, splits.spec), monitor=monitor)
        for note in positive_class_notes(plan, learner.metrics, splits):
            say(note)
        device = _device(settings, is_from_training=config["trainer"] == stored_config["trainer"])
        tester = Tester(learner, data, device, say)
        seed_all(derive_seed(config["seed"], "testing"))
        tested = tester.score_shuffled_and_further_lengths(tester.check_and_score(splits.test))

    for note in splits.notes:
        if note.startswith((OVERLAP, LEFT_OUT_AS_SEEN, NOT_CHECKED)):
            say(note)
    # Any rows of a synthetic task are new to the weights, so they need not be the same ones.
    if not (has_new_file or has_new_row_count or isinstance(data.task, SyntheticTask)):
        _check_same_test_rows(run, tested)
    return tested.metrics


def _drop_untested_lengths(data: TaskData, run: StoredRun, task_config: dict[str, Any]) -> None:
    """Keep only the lengths that are asked for or that the run was tested at, since the task may offer more."""
    tested_lengths = run.result.chance_by_length
    offered = data.splits.lengths
    if tested_lengths:
        wanted = {*task_config.get("test_lengths", offered), *map(int, tested_lengths)}
        data.splits = replace(data.splits, lengths={length: offered[length] for length in offered if length in wanted})


def _device(settings: TrainerSettings, is_from_training: bool) -> torch.device:
    """Return the first of `trainer.devices`, or the CPU if the run was trained on a GPU that this machine lacks."""
    try:
        kind = replace(settings, precision="32-true").device_type()
    except SettingError:
        if not is_from_training:
            raise
        return torch.device("cpu")
    return torch.device(kind, settings.devices[0]) if isinstance(settings.devices, list) else torch.device(kind)


# The data


def original_data(run: StoredRun, plan: Plan, preprocessing: Preprocessing) -> TaskData:
    """Return the run's own data, split as they were in training."""
    _check_data_unchanged(run, plan)
    seen = seen_at_start(run)
    data = _data_for_weights(run, plan, preprocessing, seen=seen)
    data.splits = splits_without_leaks(data, plan, seen)
    return data


def _data_with_new_test_file(run: StoredRun, plan: Plan, preprocessing: Preprocessing) -> TaskData:
    """Return data whose test rows are those of `task.test_path` that the run has not seen."""
    task = plan.config["task"]
    test_files = as_paths(task["test_path"])
    training_files = as_paths(task["path"]) if task.get("path") else []
    seen = seen_by(run, test_files, training_files)
    if _has_changed(run, plan, "path"):
        data = TaskData(LoneTestFile(test_files, preprocessing, _changed_reading_settings(run, plan)))
    else:
        # If the seen rows are known, only they are left out, and not every copy of a row of the training file.
        data = _data_for_weights(run, plan, preprocessing, keeps_copies=not seen.unknown)
    data.splits = splits_without_leaks(data, plan, seen, subsets=(TEST,))
    return data


def _data_for_weights(run: StoredRun, plan: Plan, preprocessing: Preprocessing, **data_settings: Any) -> TaskData:
    """Return the plan's data, encoded for the run's weights. Raise SettingError if those cannot score them."""
    encoding = preprocessing.encoding
    split_rules = encoding.get("split_rules", SPLIT_RULES)
    schema = None if _changed_reading_settings(run, plan) else encoding
    data = build_data(plan, preprocessing=preprocessing, split_rules=split_rules, schema=schema, **data_settings)

    known_classes = set(encoding.get("classes") or [])
    for name in (data.splits.encoding or {}).get("classes") or []:
        if name not in known_classes:
            raise SettingError(
                f"The run in {run.path} has no output for the class {name!r}. Leave that class out of the file, or "
                "use `permlab inspect` or `permlab audit --data`, which count its rows as wrong."
            )
    trained = preprocessing.spec
    needed = data.spec
    difference = input_mismatch(preprocessing, data.splits)
    if not difference and (needed.outputs, needed.regression) != (trained.outputs, trained.regression):
        difference = f"it has {trained.outputs} outputs, and these rows need {needed.outputs}"
    if difference:
        raise SettingError(
            f"These settings change the vocabulary or the outputs, so {run.path} cannot be scored with them: "
            f"{difference}. Train with them instead."
        )
    return data


def _changed_reading_settings(run: StoredRun, plan: Plan) -> dict[str, Any]:
    """Return the task's settings, other than its paths, that differ from the run's."""
    stored = run.plan.config["task"]
    changed = {name: value for name, value in plan.config["task"].items() if value != stored.get(name, value)}
    return {name: value for name, value in changed.items() if name not in ("path", "test_path")}


def _has_changed(run: StoredRun, plan: Plan, setting: str) -> bool:
    """Return True if the task has this setting, and it names a file that is gone or is not one that the run had."""
    task = plan.config["task"]
    stored_digests = set(run.plan.fingerprint.data.values())
    if setting not in task or not stored_digests:
        return False
    digests = set(Fingerprinter([])({f"task.{setting}": task[setting]}).data.values())
    return not digests or not digests <= stored_digests


def _check_data_unchanged(run: StoredRun, plan: Plan, remedy: str = "") -> None:
    if _has_changed(run, plan, "path"):
        paths = " or ".join(map(str, as_paths(plan.config["task"]["path"])))
        raise PermlabError(
            f"{paths} has changed or is gone since {run.path} was trained, so its test rows are not known.{remedy}"
        )


# Checking the result


def reproduces_stored_scores(run: StoredRun, scores: np.ndarray, rows: np.ndarray, total: int) -> bool:
    """Return True if the run had `total` test rows, and stored these `scores` for the `rows` with these indices."""
    stored = run.test_rows["score"]
    if len(stored) != total:
        return False
    return np.isclose(stored[rows], scores, rtol=1e-2, atol=1e-4).mean() >= _MIN_SHARE_REPRODUCED


def _check_same_test_rows(run: StoredRun, tested: TestResults) -> None:
    """Raise PermlabError unless the stored scores come out again. Code that reads or splits rows may have changed."""
    result = run.result
    if f"{result.metric}_without_copies" in result.metrics:  # an old run that scored copies, which are now left out
        return
    scores = tested.rows.score.numpy()
    count = len(scores)
    has_same_groups = np.array_equal(run.test_rows["group"], tested.arrays["group"])
    if not (has_same_groups and reproduces_stored_scores(run, scores, np.arange(count), count)):
        raise PermlabError(
            f"The stored scores of {run.path} could not be reproduced, so these may not be its test rows. Restore its "
            "code and data, name a file in task.test_path, or train it again."
        )
