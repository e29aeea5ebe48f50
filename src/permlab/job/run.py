"""The work of one run: build, get weights, test, audit."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import TextIO

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from permlab.data import Splits
from permlab.errors import PermlabError, SettingError
from permlab.job.audit_allowance import Effort
from permlab.job.dry_run import as_a_note, check_before_training, is_out_of_memory
from permlab.job.gpu_choice import least_busy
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
from permlab.runs.atomic import replacing, write_json
from permlab.runs.fingerprint import LIBRARIES
from permlab.runs.folder import RunFolder
from permlab.runs.plan import RUN_FOLDER, leaves, renamed
from permlab.runs.result import Result, Training
from permlab.runs.ticket import Ticket
from permlab.seeds import derive_seed, seed_all
from permlab.targets import build, build_each
from permlab.training import Learner, TaskData
from permlab.training.board import Board
from permlab.training.fitting import TrainerSettings, fit, new_trainer
from permlab.training.loggers import as_one_run, log_scores
from permlab.training.probe import position_probe

_VERSIONS = {name: version(name) for name in LIBRARIES}
_BATCHES_IN_A_DIGEST = 8


@dataclass(frozen=True)
class Job:
    ticket: Ticket
    donors: list[tuple[RunFolder, Result]]  # finished runs whose settings for training are the same
    say: Say
    on_progress: Callable[[float], None]
    bar_stream: TextIO | None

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

    def _conduct(self, board: Board, devices: int | list[int]) -> Result:
        plan, folder, seed = self.ticket.plan, self.ticket.folder, self.ticket.plan.config["seed"]
        places = {
            text: text.replace(RUN_FOLDER, str(folder.path)) for _, text in leaves(plan.config) if type(text) is str
        }
        config = renamed(plan.config, places)
        settings = TrainerSettings.of(build(config["trainer"], "trainer", seed, {}))
        settings.device_type()  # refuses a GPU that is not there, also where another run would meet it
        settings = replace(settings, devices=devices)
        torch.set_num_threads(settings.threads)
        learner, data, rows = self._prepare(settings)
        known = {"save_dir": str(folder.path)}
        loggers = build_each(config.get("logger"), "logger", Logger, seed, known)
        callbacks = build_each(config.get("callbacks"), "callbacks", Callback, seed, known | {"spec": data.spec})
        board.put_first(learner.monitor)
        trainer = new_trainer(settings, folder.checkpoint, board, loggers, callbacks, self.on_progress, self.bar_stream)
        tester = Tester(learner, data, trainer.strategy.root_device, self.say)
        with as_one_run(loggers, plan.settings):
            training = take_over(self.donors, plan, rows, tester)
            if training:
                self._replay(trainer, learner, training)
            else:
                training = replace(self._fit(trainer, learner, data), **rows._asdict())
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

    def _prepare(self, settings: TrainerSettings) -> tuple[Learner, TaskData, Digests]:
        """The learner with its first weights, its data, and digests of the rows that it is to learn from."""
        plan, config = self.ticket.plan, self.ticket.plan.config
        start = WarmStart(plan) if config["init_from"] else None
        data = build_data(plan, settings, start.coding if start else None, self.ticket.path.parent)
        splits, spec = data.splits, data.spec
        for note in splits.notes:
            self.say(note)
        if splits.encoding:
            write_json(self.ticket.folder.encoding, splits.encoding)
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
        return build_learner(plan, predictor, splits, settings), data, Digests.of(splits, first_batches)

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
        with replacing(self.ticket.folder.test_rows) as file:
            np.savez_compressed(file, **scores.by_row)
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
