"""One run, from its config to its result. The objects are built in builders.py."""

import itertools
import time
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import torch
from lightning.pytorch import Callback, Trainer

from permlab.data.seen_rows import SeenRows
from permlab.errors import SettingError
from permlab.runs.fingerprint import LIBRARIES
from permlab.runs.folder import StoredRun, write_arrays
from permlab.runs.job import Job
from permlab.runs.log import Reporter
from permlab.runs.plan import Plan
from permlab.runs.result import Result, Training
from permlab.runs.writing import as_json, write_file
from permlab.seeds import derive_seed, seed_all
from permlab.training import builders
from permlab.training.callbacks.patience import Patience
from permlab.training.callbacks.resuming import resumable_step
from permlab.training.datamodule import TaskData
from permlab.training.dry_run import check_before_training, optional_step
from permlab.training.leaks import held_out_splits
from permlab.training.model_builder import unused_parts
from permlab.training.module import Learner
from permlab.training.probe import position_probe
from permlab.training.reuse import Digests, reuse_weights
from permlab.training.row_record import row_ids_of
from permlab.training.row_scores import scores_by_row
from permlab.training.run_audit import audit_run
from permlab.training.tensorboard import Board, logger_session
from permlab.training.testing import Tester, TestResults
from permlab.training.trainer_settings import TrainerSettings
from permlab.training.warm_start import WarmStart

_VERSIONS = {name: version(name) for name in LIBRARIES}
_BATCHES_IN_A_DIGEST = 8


def run(job: Job, reporter: Reporter, finished_runs: list[StoredRun]) -> Result:
    """Train, test and audit one run. It may take the weights of one of `finished_runs` instead of training."""
    plan, folder = job.plan, job.folder
    with Board(job) as board, builders.trainer_settings(job) as settings:
        learner, data, callbacks, digests, seen = prepare(job, settings, reporter)
        write_arrays(folder.row_ids, seen.to_arrays())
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
            (logged,) = trainer.test(learner, data, verbose=False)
            if plan.is_debug:
                return Result(plan=plan, metrics={**learner.history[-1], **logged})
            # Runs that train until validation stalls enter a sweep's verdict, which may be in another metric.
            scores = tester.scores(learner.task_metrics, with_outputs=bool(plan.config["trainer"]["patience"]))
            write_arrays(folder.test_rows, scores.by_row | scores_by_row(learner, data.splits, scores))
            result = _result(plan, tester, training, scores)
            board.show(result, trainer)

        with optional_step("The pictures for TensorBoard were left out.", reporter.say):
            board.show_pictures(learner.predictor, data.splits.test[-1])
        trainer.save_checkpoint(folder.checkpoint, weights_only=True)
    return result


class Prepared(NamedTuple):
    learner: Learner  # with its first weights
    data: TaskData
    callbacks: list[Callback]  # the user's
    digests: Digests
    seen: SeenRows  # by the end of training


def prepare(job: Job, settings: TrainerSettings, reporter: Reporter) -> Prepared:
    """Build the data, the model and the learner with its loss, and try them. Nothing is written in the run's folder."""
    plan = job.plan
    source = WarmStart(plan) if plan.config["init_from"] else None
    seen = source.seen if source else SeenRows()
    data = builders.build_data(plan, settings, source.coding if source else None, job.path.parent, seen=seen)
    reporter.say_each(data.splits.notes)

    predictor = builders.build_model(plan, data.splits, settings)
    first_batches = list(itertools.islice(data.splits.train(0), _BATCHES_IN_A_DIGEST))
    check_before_training(predictor, data.splits, first_batches[0], on_cpu=settings.device_type() == "cpu")
    if source:
        reporter.say_each(source.load_into(predictor, data))
    data.splits = held_out_splits(data, plan, seen)
    reporter.say_each(data.splits.notes)

    learner = builders.build_learner(plan, predictor, data.splits, settings)
    reporter.say_each(builders.notes_on_metrics(plan, learner.metrics, data.splits))
    callbacks = builders.build_callbacks(job, learner)
    digests = Digests.of(data.splits, first_batches)
    return Prepared(learner, data, callbacks, digests, seen.with_run(row_ids_of(data.splits)))


def _fit(job: Job, trainer: Trainer, learner: Learner, data: TaskData, reporter: Reporter) -> Training:
    """Train to the end, from the checkpoint if an earlier attempt left one."""
    checkpoint = job.folder.checkpoint
    continued_from = resumable_step(checkpoint)
    if checkpoint.exists() and not continued_from:
        reporter.say("A run started again, since its checkpoint was damaged, final, or held more than plain data.")
    seed = derive_seed(job.plan.config["seed"], "training")
    seed_all(seed)
    torch.cuda.manual_seed_all(seed)  # also where CUDA is yet to start

    start = time.perf_counter()
    trainer.fit(learner.train(), data, ckpt_path=checkpoint if continued_from else None, weights_only=True)
    if not learner.history:
        raise SettingError("Training ended before any validation: check the callbacks and the trainer.* settings.")

    kept_step, converged = learner.history[-1]["step"], None
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Patience):
            learner.load_state_dict(callback.best_weights)
            kept_step, converged = callback.plateau.best_step, callback.ran_out
    kept = next(row for row in reversed(learner.history) if row["step"] == kept_step)
    return Training(
        steps=trainer.global_step,
        kept_step=int(kept_step),
        converged=converged,
        validation={name: value for name, value in kept.items() if name.startswith("val/")},
        continued_from=continued_from,
        seconds=round(time.perf_counter() - start, 2),
        device=trainer.strategy.root_device.type,
        device_index=trainer.strategy.root_device.index,
        parameters=sum(weight.numel() for weight in learner.predictor.parameters()),
    )


def _result(plan: Plan, tester: Tester, training: Training, scores: TestResults) -> Result:
    """Add the audit and the probe to the test scores."""
    learner = tester.learner
    splits = tester.data.splits
    has_one_length = len(torch.cat([batch.valid.sum(1) for batch in splits.test]).unique()) == 1
    length = plan.config["task"].get("length")
    predictor = learner.predictor.cpu().eval()
    symmetry = ceiling = probe = None
    if plan.config["audit"] and not splits.has_unmarked_padding:
        symmetry, ceiling = audit_run(predictor, splits, scores.rows)
        if splits.no_ceiling and learner.objective.has_ceiling:
            tester.say(splits.no_ceiling)
    if plan.config["probe"]:
        with optional_step("The position probe was left out.", tester.say):
            probe = position_probe(predictor, splits.test)
    return Result(
        plan=plan,
        objective_name=learner.objective.name,
        metrics=scores.metrics,
        chosen_metrics=tester.chosen_metrics(),
        chance=tester.chance(splits.test),
        chance_by_length={str(length): tester.chance(batches) for length, batches in splits.lengths.items()},
        why_no_score=scores.why_no_score,
        test_length=length if has_one_length and type(length) is int else None,
        symmetry=symmetry,
        ceiling=ceiling,
        data=splits.row_counts() | splits.details,
        probe=probe,
        training=training,
        history=learner.history,
        versions=_VERSIONS,
        ignored={part: plan.choices[part] for part in unused_parts(splits.spec) if plan.choices.get(part)},
        about=builders.about_task(plan),
        panel=plan.panel_name(training.test_digest),
    )
