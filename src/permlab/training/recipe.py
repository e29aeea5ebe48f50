"""One run from top to bottom: build, train, test, audit, and write the result. builders.py builds the objects."""

import inspect
import itertools
import re
import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import torch
from lightning.pytorch import Callback, Trainer

from permlab.data import FileTask
from permlab.data.seen_rows import SeenRows
from permlab.errors import SettingError, describe
from permlab.runs.fingerprint import LIBRARIES
from permlab.runs.folder import StoredRun, write_arrays
from permlab.runs.job import Job
from permlab.runs.machine import is_out_of_memory
from permlab.runs.plan import Plan
from permlab.runs.plugins import locate
from permlab.runs.progress import Reporter, Say
from permlab.runs.result import Result, Training
from permlab.runs.writing import as_json, write_file
from permlab.seeds import derive_seed, seed_all
from permlab.training import builders
from permlab.training.builders import TrainerSettings
from permlab.training.datamodule import TaskData
from permlab.training.dry_run import check_before_training
from permlab.training.leakage import row_ids_of, splits_without_leaks
from permlab.training.module import Learner
from permlab.training.run_audit import audit_run, position_probe
from permlab.training.run_callbacks import Patience, resumable_step
from permlab.training.tensorboard import Board, logger_session
from permlab.training.testing import Tester, TestResults
from permlab.training.weight_reuse import DataDigests, WarmStart, data_digests, reuse_weights

_VERSIONS = {name: version(name) for name in LIBRARIES}
_BATCHES_IN_A_DIGEST = 8


def run(job: Job, reporter: Reporter, finished_runs: list[StoredRun]) -> Result:
    """Train, test and audit one run. If one of `finished_runs` was trained in the same way, reuse its weights."""
    plan = job.plan
    folder = job.folder
    with Board(job) as board, builders.trainer_settings(job) as settings:
        learner, data, callbacks, digests, seen_rows = prepare(job, settings, reporter)
        write_arrays(folder.row_ids, seen_rows.to_arrays())
        if data.splits.encoding:
            write_file(folder.encoding, as_json(data.splits.encoding))
        trainer = builders.build_trainer(job, settings, learner, board, callbacks, reporter)
        tester = Tester(learner, data, trainer.strategy.root_device, reporter.say)

        with logger_session(trainer.loggers[1:], plan.settings):
            training = reuse_weights(finished_runs, plan, digests, tester, trainer.loggers)
            if training is None:
                training = _fit(job, trainer, learner, data, reporter)
            training = replace(training, **digests._asdict())

            seed_all(derive_seed(plan.config["seed"], "testing"))
            board.final_step = training.steps
            (test_scores,) = trainer.test(learner, data, verbose=False)
            if plan.is_debug:
                return Result(plan=plan, metrics={**learner.history[-1], **test_scores})
            # Runs with early stopping enter a sweep's verdict, which needs their outputs to compute its own metrics.
            tested = tester.score_shuffled_and_further_lengths(
                learner.task_metrics, keep_outputs=bool(settings.patience)
            )
            write_arrays(folder.test_rows, tested.arrays | tester.arrays_for_intervals(tested))

            result = _audit_and_summarise(plan, tester, training, tested)
            board.show(result, trainer)

        with _optional_step("The pictures for TensorBoard were left out.", reporter.say):
            board.show_pictures(learner.predictor, data.splits.test[-1])
        trainer.save_checkpoint(folder.checkpoint, weights_only=True)
    return result


class PreparedRun(NamedTuple):
    learner: Learner  # with its initial weights
    data: TaskData
    callbacks: list[Callback]  # the user's
    digests: DataDigests
    seen_rows: SeenRows  # all that the weights will have seen by the end of training


def prepare(job: Job, settings: TrainerSettings, reporter: Reporter) -> PreparedRun:
    """Build and check the data, the model and the learner. Nothing is written in the run's folder."""
    plan = job.plan
    source = WarmStart(plan) if plan.config["init_from"] else None
    seen_rows = source.seen_rows if source else SeenRows()
    preprocessing = source.preprocessing if source else None
    data = builders.build_data(plan, preprocessing, cache=job.path.parent, seen=seen_rows)
    data.epoch_batches = builders.batches_between_validations(data, settings)
    splits = data.splits
    reporter.say_new(splits.notes)

    predictor = builders.build_model(plan, splits)
    first_batches = list(itertools.islice(splits.train(0), _BATCHES_IN_A_DIGEST))
    check_before_training(predictor, splits, first_batches[0], on_cpu=settings.device_type() == "cpu")
    if source:
        reporter.say_new(source.load_into(predictor, splits))
    splits = data.splits = splits_without_leaks(data, plan, seen_rows)
    reporter.say_new(splits.notes)

    learner = builders.build_learner(plan, predictor, splits, settings)
    reporter.say_new(builders.positive_class_notes(plan, learner.metrics, splits))
    callbacks = builders.build_callbacks(job, learner)
    digests = data_digests(splits, first_batches)
    return PreparedRun(learner, data, callbacks, digests, seen_rows.with_run(row_ids_of(splits)))


def _fit(job: Job, trainer: Trainer, learner: Learner, data: TaskData, reporter: Reporter) -> Training:
    """Train to the end, resuming from the checkpoint if an earlier attempt left one."""
    checkpoint = job.folder.checkpoint
    continued_from = resumable_step(checkpoint)
    if checkpoint.exists() and not continued_from:
        reporter.say("A run started again from step 0, since its checkpoint could not be resumed.")
    seed = derive_seed(job.plan.config["seed"], "training")
    seed_all(seed)
    torch.cuda.manual_seed_all(seed)  # seed_all skips CUDA if that has not started yet

    start = time.perf_counter()
    trainer.fit(learner.train(), data, ckpt_path=checkpoint if continued_from else None, weights_only=True)
    validations = {int(row["step"]): row for row in learner.history}
    if not validations:
        raise SettingError("Training ended before any validation: check the callbacks and the trainer.* settings.")

    kept_step = max(validations)
    converged = None
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Patience):
            learner.load_state_dict(callback.best_weights)
            kept_step = callback.plateau.best_step
            converged = callback.ran_out
    device = trainer.strategy.root_device
    return Training(
        steps=trainer.global_step,
        kept_step=kept_step,
        converged=converged,
        validation={name: value for name, value in validations[kept_step].items() if name.startswith("val/")},
        continued_from=continued_from,
        seconds=round(time.perf_counter() - start, 2),
        device=device.type,
        device_index=device.index,
        parameters=sum(weight.numel() for weight in learner.predictor.parameters()),
    )


def _audit_and_summarise(plan: Plan, tester: Tester, training: Training, tested: TestResults) -> Result:
    """Run the audit and the position probe, and gather all that result.json holds."""
    config = plan.config
    learner = tester.learner
    splits = tester.data.splits
    predictor = learner.predictor.cpu().eval()
    symmetry = ceiling = probe = None
    if config["audit"] and not splits.has_unmarked_padding:
        symmetry, ceiling = audit_run(predictor, splits, tested.rows)
        if splits.no_ceiling and learner.objective.has_ceiling:
            tester.say(splits.no_ceiling)
    if config["probe"]:
        with _optional_step("The position probe was left out.", tester.say):
            probe = position_probe(predictor, splits.test)

    task_length = config["task"].get("length")
    has_one_length = len(torch.cat([batch.valid.sum(1) for batch in splits.test]).unique()) == 1
    pool = plan.choices.get("pool")
    return Result(
        plan=plan,
        objective_name=learner.objective.name,
        metrics=tested.metrics,
        chosen_metrics=tester.chosen_metrics(),
        chance=tester.chance(splits.test),
        chance_by_length={str(length): tester.chance(batches) for length, batches in splits.lengths.items()},
        why_no_score=tested.why_no_score,
        test_length=task_length if has_one_length and type(task_length) is int else None,
        symmetry=symmetry,
        ceiling=ceiling,
        data=splits.row_counts() | splits.details,
        probe=probe,
        training=training,
        history=learner.history,
        versions=_VERSIONS,
        ignored={"pool": pool} if pool and splits.spec.per_element else {},
        about=_task_description(config["task"]["_target_"]),
        panel=plan.test_set_digest(training.test_digest),
    )


def _task_description(target: str) -> str:
    """Return the first two paragraphs of the task's docstring. A file has none: the notes on reading it describe it."""
    task = locate(target, "task")
    if inspect.isclass(task) and issubclass(task, FileTask):
        return ""
    prose = re.split(r"\n(?:Args|Example):", inspect.cleandoc(task.__doc__ or ""))[0]
    paragraphs = prose.split("\n\n")[:2]
    return " ".join(" ".join(paragraphs).split())


@contextmanager
def _optional_step(note: str, say: Say) -> Iterator[None]:
    """Turn an error into a note. Lack of memory or disk space still fails the run, so that it is tried again."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | BdbQuit) or is_out_of_memory(error):
            raise
        say(f"{note} {describe(error)}", traceback.format_exc())
