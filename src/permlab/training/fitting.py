"""One run's time with a Trainer."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TextIO

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from permlab.errors import SettingError, describe, suggestion
from permlab.runs.integrity import is_intact_archive
from permlab.runs.result import Training
from permlab.training.board import Board
from permlab.training.callbacks import AtomicCheckpoints, Patience, Stewardship
from permlab.training.learner import Learner
from permlab.training.progress_bar import StepBar
from permlab.training.task_data import TaskData


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """The `trainer.*` settings. conf/config.yaml holds their defaults."""

    max_steps: int
    eval_every: int | None
    patience: int | None
    monitor: str | None
    accumulate_grad_batches: int
    precision: str
    accelerator: str
    devices: int | list[int]
    threads: int
    checkpoint_seconds: float = 5
    others: dict[str, Any] = field(default_factory=dict)  # for the Trainer, as they are

    @classmethod
    def of(cls, section: dict[str, Any]) -> "TrainerSettings":
        own = {each.name for each in fields(cls)} - {"others"}
        known = [*own, *inspect.signature(Trainer).parameters]
        if unknown := sorted(section.keys() - known):
            name = unknown[0]
            raise SettingError(f"trainer.{name} is not an argument of Lightning's Trainer.{suggestion(name, known)}")
        others = {name: value for name, value in section.items() if name not in own}
        return cls(**{name: section[name] for name in own & section.keys()}, others=others)

    def device_type(self) -> str:
        """Where the run trains. `auto` passes over Apple's GPUs, which lack float64."""
        counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 0}
        wanted = {"auto": ["cuda", "cpu"], "gpu": ["cuda", "mps"]}.get(self.accelerator, [self.accelerator])
        kind = next((each for each in wanted if counts[each] or each == "cpu"), None)
        if kind is None:
            raise SettingError(f"trainer.accelerator={self.accelerator}: torch finds no such device. Use auto or cpu.")
        if isinstance(self.devices, list) and max(self.devices) >= counts[kind]:
            raise SettingError(f"trainer.devices={self.devices}: there are {counts[kind]} GPUs to use. Leave it at 1.")
        if kind == "cpu" and self.precision == "16-mixed":
            raise SettingError(f"trainer.precision={self.precision} needs a GPU: use bf16-mixed on a CPU.")
        return kind

    def steps_between_validations(self, steps_per_pass: int, validation_batches: int) -> int:
        if self.eval_every:
            return self.eval_every
        if not self.patience:
            return min(500, max(1, self.max_steps // 10))
        # Small sets overfit within a few steps, and validating a large one should not outweigh training.
        return max(10, min(50, steps_per_pass), validation_batches)


def new_trainer(
    settings: TrainerSettings,
    checkpoint: Path,
    board: Board,
    loggers: list[Logger],
    callbacks: list[Callback],
    on_progress: Callable[[float], None],
    bar_stream: TextIO | None,
) -> Trainer:
    """A progress bar goes to `bar_stream`, unless the settings or the callbacks say otherwise."""
    own: list[Callback] = [Stewardship(checkpoint, settings.checkpoint_seconds, board, on_progress)]
    own += [Patience(settings.patience, settings.monitor)] if settings.patience else []
    has_own_bar = any(isinstance(each, ProgressBar) for each in callbacks)
    if bar_stream and not has_own_bar and settings.others.get("enable_progress_bar", True):
        callbacks = [*callbacks, StepBar(bar_stream)]
    # Lightning refuses such a callback while its switch is off, and adds one of its own while it is on.
    kinds = {"checkpointing": Checkpoint, "progress_bar": ProgressBar, "model_summary": ModelSummary}
    usual = {f"enable_{name}": any(isinstance(each, kind) for each in callbacks) for name, kind in kinds.items()}
    arguments: dict[str, Any] = usual | {"num_sanity_val_steps": 0, "inference_mode": False} | settings.others
    plugins = arguments.pop("plugins", None) or []
    # An earlier run in this process may have set these.
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.benchmark = False
    try:
        trainer = Trainer(
            accelerator=settings.device_type(),
            devices=settings.devices,
            precision=settings.precision,  # type: ignore[arg-type]
            accumulate_grad_batches=settings.accumulate_grad_batches,
            max_steps=settings.max_steps,
            logger=[board, *loggers],
            callbacks=[*own, *callbacks],
            # The plain environment stops Lightning from taking up Slurm's ranks, signals and hpc checkpoints.
            plugins=[
                AtomicCheckpoints(checkpoint),
                LightningEnvironment(),
                *(plugins if type(plugins) is list else [plugins]),
            ],
            default_root_dir=checkpoint.parent,
            **arguments,
        )
    except Exception as error:
        given = ", ".join(f"trainer.{name}" for name in settings.others)
        raise SettingError(f"Lightning's Trainer refused its settings ({describe(error)}). Check {given}.") from error
    profiler = trainer.profiler  # type: ignore[attr-defined]
    if settings.others.get("profiler") and not profiler.filename:
        profiler.filename = "profile"  # in the run's folder
    return trainer


def fit(trainer: Trainer, learner: Learner, data: TaskData, checkpoint: Path) -> Training:
    """Train to the end, from `checkpoint` if an earlier attempt left one."""
    start, continued_from = time.perf_counter(), _step_of(checkpoint)
    trainer.fit(learner.train(), data, ckpt_path=checkpoint if continued_from else None, weights_only=True)
    if not learner.history:
        raise SettingError("Training ended before any validation: check the callbacks and the trainer.* settings.")
    patience = next((each for each in trainer.callbacks if isinstance(each, Patience)), None)  # type: ignore[attr-defined]
    kept = patience.plateau.best_step if patience else learner.history[-1]["step"]
    if patience:
        learner.load_state_dict(patience.best_weights)
    validation = next(row for row in reversed(learner.history) if row["step"] == kept)
    return Training(
        steps=trainer.global_step,
        kept_step=int(kept),
        converged=patience.ran_out if patience else None,
        validation={name: value for name, value in validation.items() if name.startswith("val/")},
        continued_from=continued_from,
        seconds=round(time.perf_counter() - start, 2),
        device=trainer.strategy.root_device.type,
        device_index=trainer.strategy.root_device.index,
        parameters=sum(weight.numel() for weight in learner.parameters()),
    )


def _step_of(checkpoint: Path) -> int:
    """The step from which training can go on. A damaged checkpoint, or a final one, only means starting again."""
    try:
        if not is_intact_archive(checkpoint.read_bytes()):  # torch itself does not check
            return 0
        earlier = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except Exception:
        return 0
    return int(earlier["global_step"]) if "optimizer_states" in earlier else 0
