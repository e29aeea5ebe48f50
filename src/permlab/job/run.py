"""The work of one run: build, get weights, test, audit."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, NamedTuple, TextIO

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from permlab.data import Splits
from permlab.data.seen_rows import SeenRows
from permlab.errors import PermlabError, SettingError
from permlab.job.audit_allowance import Effort
from permlab.job.dry_run import as_a_note, check_before_training, is_out_of_memory
from permlab.job.gpu_choice import least_busy
from permlab.job.leaks import held_out_splits, row_ids_of
from permlab.job.learner_building import build_learner
from permlab.job.model_building import build_predictor, take_habit, unused_parts
from permlab.job.reuse import Digests, take_over
from permlab.job.run_log import Say
from permlab.job.scoring import Tester
from permlab.job.symmetry_check import check_symmetry
from permlab.job.task_loading import about_task, build_data
from permlab.job.warm_start import WarmStart
from permlab.nn.twin import Twin
from permlab.phrases import ONLY_A_SWEEP
from permlab.runs.fingerprint import LIBRARIES
from permlab.runs.folder import StoredRun, write_arrays
from permlab.runs.plan import RUN_FOLDER, leaves, renamed
from permlab.runs.result import Result, Training
from permlab.runs.ticket import Ticket
from permlab.runs.writing import as_json, write_file
from permlab.seeds import derive_seed, seed_all
from permlab.spec import Spec
from permlab.targets import build, build_each
from permlab.training import Learner, TaskData
from permlab.training.board import Board
from permlab.training.fitting import TrainerSettings, fit, new_trainer
from permlab.training.loggers import as_one_run, log_scores
from permlab.training.probe import position_probe

_VERSIONS = {name: version(name) for name in LIBRARIES}
_BATCHES_IN_A_DIGEST = 8


class _Prepared(NamedTuple):
    learner: Learner  # with its first weights
    data: TaskData
    digests: Digests
    seen: SeenRows  # by the end of training


@dataclass(frozen=True)
class Job:
    ticket: Ticket
    donors: list[StoredRun]  # finished runs whose settings for training are the same
    say: Say
    on_progress: Callable[[float], None]
    bar_stream: TextIO | None

    def rehearse(self) -> None:
        """Raise what would stop the run before its first step. Nothing is written in the run's folder."""
        config = self._config()
        spec = self._prepare(self._trainer_settings(config)).data.spec
        self._callbacks(config, spec)

    def conduct(self) -> Result:
        """Do the run, and return what result.json is to say of it."""
        try:
            with Board(self.ticket) as board, self._devices() as devices:
                return self._conduct(board, devices)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            size = self.ticket.plan.config["data"]["batch_size"]
            raise PermlabError(
                f"The run ran out of memory: lower data.batch_size={size}, perhaps to {max(1, size // 2)}, or else "
                "the length or the model's size."
            ) from error

    @contextmanager
    def _devices(self) -> Iterator[int | list[int]]:
        """The Trainer's `devices`, which is one."""
        devices = self.ticket.plan.config["trainer"]["devices"]
        if isinstance(devices, list):
            with least_busy(devices, self.ticket.path.parents[1]) as device:
                yield [device]
        else:
            yield devices

    def _config(self) -> dict[str, Any]:
        """The plan's, with the run's folder filled in."""
        config, folder = self.ticket.plan.config, str(self.ticket.folder.path)
        return renamed(
            config, {text: text.replace(RUN_FOLDER, folder) for _, text in leaves(config) if type(text) is str}
        )

    def _trainer_settings(self, config: dict[str, Any]) -> TrainerSettings:
        settings = TrainerSettings.of(build(config["trainer"], "trainer", config["seed"], {}))
        settings.device_type()  # refuses a GPU that is not there, also where another run would meet it
        torch.set_num_threads(settings.threads)
        return settings

    def _callbacks(self, config: dict[str, Any], spec: Spec) -> list[Callback]:
        known = {"save_dir": str(self.ticket.folder.path), "spec": spec}
        return build_each(config.get("callbacks"), "callbacks", Callback, config["seed"], known)

    def _conduct(self, board: Board, devices: int | list[int]) -> Result:
        plan, folder, seed = self.ticket.plan, self.ticket.folder, self.ticket.plan.config["seed"]
        config = self._config()
        settings = replace(self._trainer_settings(config), devices=devices)
        learner, data, digests, seen = self._prepare(settings)
        write_arrays(folder.row_ids, seen.to_arrays())
        if data.splits.encoding:
            write_file(folder.encoding, as_json(data.splits.encoding))
        loggers = build_each(config.get("logger"), "logger", Logger, seed, {"save_dir": str(folder.path)})
        callbacks = self._callbacks(config, data.spec)
        board.put_first(learner.monitor)
        trainer = new_trainer(settings, folder.checkpoint, board, loggers, callbacks, self.on_progress, self.bar_stream)
        tester = Tester(learner, data, trainer.strategy.root_device, self.say)
        with as_one_run(loggers, plan.settings):
            training = take_over(self.donors, plan, digests, tester)
            if training:
                self._replay(trainer, learner, training)
            else:
                training = self._fit(trainer, learner, data)
            training = replace(training, **digests._asdict())
            seed_all(derive_seed(seed, "testing"))
            (logged,) = trainer.test(learner, data, verbose=False)
            if plan.is_debug:
                return Result(plan=plan, metrics=learner.history[-1] | dict(logged))
            result = self._result(tester, training)
            self._show(result, trainer, board)
        with as_a_note("The pictures for TensorBoard were left out.", self.say):
            board.show_pictures(learner.predictor, data.splits.test[-1], training.steps)
        trainer.save_checkpoint(folder.checkpoint, weights_only=True)
        return result

    def _prepare(self, settings: TrainerSettings) -> _Prepared:
        plan, config = self.ticket.plan, self.ticket.plan.config
        start = WarmStart(plan) if config["init_from"] else None
        seen = start.seen if start else SeenRows()
        data = build_data(plan, settings, start.coding if start else None, self.ticket.path.parent, seen=seen)
        splits, spec = data.splits, data.spec
        for note in splits.notes:
            self.say(note)
        if spec.per_element and (config.get("twin") or config.get("quick_learners")):
            raise SettingError(ONLY_A_SWEEP)
        predictor = build_predictor(config, spec)
        if isinstance(predictor.model, LightningModule):
            self.say("The model is a LightningModule, of which only forward is used. The config gives the rest.")
        if isinstance(predictor.model, Twin) and spec.sizes:
            take_habit(predictor.model, splits)
        first_batches = list(itertools.islice(splits.train(0), _BATCHES_IN_A_DIGEST))
        check_before_training(predictor, splits, first_batches[0], on_cpu=settings.device_type() == "cpu")
        if settings.precision == "64-true":
            predictor.double()  # as the Trainer will, but before trained weights are put in
        for note in start.load_into(predictor, data) if start else []:
            self.say(note)
        data.splits = held_out_splits(data, plan, seen)
        for note in data.splits.notes[len(splits.notes) :]:
            self.say(note)
        learner = build_learner(plan, predictor, data.splits, settings)
        return _Prepared(learner, data, Digests.of(data.splits, first_batches), seen.with_run(row_ids_of(data.splits)))

    def _fit(self, trainer: Trainer, learner: Learner, data: TaskData) -> Training:
        checkpoint, seed = self.ticket.folder.checkpoint, derive_seed(self.ticket.plan.config["seed"], "training")
        seed_all(seed)
        torch.cuda.manual_seed_all(seed)  # also where CUDA is yet to start
        was_saved = checkpoint.exists()
        training = fit(trainer, learner, data, checkpoint)
        if was_saved and not training.continued_from:
            self.say("A run started again, since its checkpoint was damaged, final, or held more than plain data.")
        return training

    def _replay(self, trainer: Trainer, learner: Learner, training: Training) -> None:
        for row in learner.history:
            log_scores(
                trainer.loggers, {name: each for name, each in row.items() if name != "step"}, int(row["step"]) - 1
            )
        trainer.fit_loop.epoch_loop._batches_that_stepped = training.steps  # the step at which the test is logged
        self.say("Runs that differ only in how they are tested share one training.")

    def _result(self, tester: Tester, training: Training) -> Result:
        plan, learner, splits = self.ticket.plan, tester.learner, tester.data.splits
        scores = tester.scores(learner.tally, with_outputs=bool(plan.config["trainer"]["patience"]))
        write_arrays(self.ticket.folder.test_rows, scores.by_row)
        predictor, symmetry, ceiling, probe = learner.predictor.cpu().eval(), None, None, None
        if plan.config["audit"]:
            symmetry, ceiling = check_symmetry(predictor, splits, scores.marks, self._effort(training, splits))
            if splits.no_ceiling and learner.objective.has_ceiling:
                self.say(splits.no_ceiling)
        if plan.config["probe"]:
            with as_a_note("The position probe was left out.", self.say):
                probe = position_probe(predictor, splits.test)
        return Result(
            plan=plan,
            objective_name=learner.objective.name,
            metrics=scores.metrics,
            chosen_metrics=tester.chosen_metrics(),
            chance=tester.chance(splits.test),
            chance_by_length={str(length): tester.chance(batches) for length, batches in splits.lengths.items()},
            symmetry=symmetry,
            ceiling=ceiling,
            data=splits.row_counts() | splits.details,
            probe=probe,
            training=training,
            history=learner.history,
            versions=_VERSIONS,
            ignored={part: plan.choices[part] for part in unused_parts(splits.spec) if plan.choices.get(part)},
            about=about_task(plan),
            panel=plan.panel_name(training.test_digest),
        )

    def _effort(self, training: Training, splits: Splits) -> Effort:
        config, lengths = self.ticket.plan.config, torch.cat([batch.valid.sum(1) for batch in splits.validation])
        size = min(splits.details.get("batch_size", config["data"]["batch_size"]), splits.train_rows)
        rows = training.steps * config["trainer"]["accumulate_grad_batches"] * size
        return Effort(rows * float(lengths.double().mean()), config["trainer"]["threads"], training.device == "cpu")

    def _show(self, result: Result, trainer: Trainer, board: Board) -> None:
        """Give every logger the scores that the Trainer's own test did not."""
        related_share = result.symmetry and result.symmetry.related_share
        scores = result.metrics | {"test/ceiling": result.ceiling, "test/related_share": related_share}
        new = {name: value for name, value in scores.items() if name not in trainer.logged_metrics}
        log_scores(trainer.loggers, new, result.training.steps)
        board.show(result)
