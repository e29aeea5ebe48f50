"""Refusing the settings of a run that a subclass of Learner would ignore or misread."""

from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import nn

from permlab.errors import SettingError
from permlab.runs.plan import Plan, leaves
from permlab.runs.targets import build


@dataclass
class Factory:
    """Builds the configured optimiser for some parameters, or the configured scheduler for an optimiser."""

    node: dict[str, Any]
    group: str
    known: dict[str, Any]
    was_called: bool = False

    def __call__(self, first_argument: Any) -> Any:
        self.was_called = True
        return build(self.node | {"_args_": [first_argument]}, self.group, None, self.known)


class OwnLearnerChecks(Callback):
    """Raises SettingError if the learner does not use the optimiser, scheduler or loss that the run chose."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._loss_hook: Any = None
        self._loss_calls: list[None] = []

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        passed_on = [value for _, value in leaves(self._plan.config["learner"])]  # as by `lr: ${optimizer.lr}`
        for name, override in self._plan.words.items():
            group = "scheduler" if name == "optimizer.warmup" else name.partition(".")[0]
            factory = getattr(learner, f"make_{group}", None)
            is_unused = isinstance(factory, Factory) and not factory.was_called
            if is_unused and self._plan.settings[name] not in passed_on:
                raise SettingError(
                    f"{override} cannot be obeyed, as the learner makes its own {group}. Drop it, or call "
                    f"self.make_{group} in configure_optimizers."
                )
        for config in trainer.lr_scheduler_configs:
            if config.interval == "epoch" and not config.reduce_on_plateau and learner.automatic_optimization:
                raise SettingError(
                    f"learner: its {type(config.scheduler).__name__} is stepped after each epoch, and a run counts "
                    'steps, not passes over the data. Give it "interval": "step", and use self.trainer.max_steps.'
                )
        if isinstance(learner.loss, nn.Module):
            self._loss_hook = learner.loss.register_forward_hook(lambda *_: self._loss_calls.append(None))

    def on_validation_start(self, trainer: Trainer, learner: Any) -> None:
        if self._loss_hook is None or trainer.sanity_checking:
            return
        self._loss_hook.remove()
        self._loss_hook = None
        if not self._loss_calls:
            raise SettingError(
                f"loss={self._plan.choices['loss']} cannot be obeyed, as the learner's training_step does not use it. "
                "Drop it, or call self.compute_loss."
            )
