"""`init_from`: training that starts from another run's weights."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch.nn.parameter import is_lazy

from permlab.data.tasks.protocol import Coding
from permlab.errors import SettingError
from permlab.job.leaks import seen_by
from permlab.job.loading import stored_weights
from permlab.job.model_building import build_predictor
from permlab.job.task_loading import other_inputs
from permlab.nn import Predictor
from permlab.runs.folder import RunFolder
from permlab.runs.plan import GROUPS, PARTS, Plan, is_only_for_testing, shown
from permlab.training import TaskData


class WarmStart:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._run = RunFolder(Path(plan.config["init_from"])).open()
        spec, self._weights = stored_weights(self._run)
        self.coding = Coding(spec, self._run.encoding)
        self.seen = seen_by(self._run, list(map(Path, plan.fingerprint.data)))

    def load_into(self, predictor: Predictor, data: TaskData) -> list[str]:
        """Return what the user should know. Where only the data make a weight larger, its further part stays new."""
        if difference := other_inputs(self.coding, data):
            raise SettingError(f"init_from={self._run.path} cannot read this task: {difference}.")
        self._check_same_model()
        state = predictor.state_dict()
        resized = [name for name, each in self._weights.items() if name not in state or each.shape != state[name].shape]
        with torch.no_grad():
            for name in filter(state.__contains__, resized):
                shared = tuple(
                    slice(min(sizes)) for sizes in zip(state[name].shape, self._weights[name].shape, strict=True)
                )
                state[name][shared] = self._weights[name][shared]
        predictor.load_state_dict({name: each for name, each in self._weights.items() if name not in resized}, False)
        return list(self._notes(resized + [name for name in state if name not in self._weights]))

    def _check_same_model(self) -> None:
        """For the source's own data, this run's model must have just the source's weights."""
        state = build_predictor(self._plan.config, self.coding.spec).state_dict()
        misfits = sorted(state.keys() ^ self._weights.keys()) or [
            name for name, each in state.items() if not is_lazy(each) and each.shape != self._weights[name].shape
        ]
        if misfits:
            remedy = self._differing("model", "twin", *PARTS) or "the same code for the model"
            raise SettingError(
                f"The weights of init_from={self._run.path} do not fit this model, as {misfits[0]} shows. Use {remedy}."
            )

    def _differing(self, *sections: str) -> str:
        """The source's settings in these sections that are not this run's, without those that come with a choice."""
        was, now = self._run.plan.settings, self._plan.settings
        names = [name for name in was | now if name.partition(".")[0] in sections and was.get(name) != now.get(name)]
        choices = [name for name in names if name in GROUPS]
        named = [name for name in names if name in choices or name.partition(".")[0] not in choices]
        return " ".join(f"{name}={shown(name, was.get(name))}" for name in named if not is_only_for_testing(name))

    def _notes(self, resized: list[str]) -> Iterator[str]:
        name = self._run.path.name
        if differing := self._differing("model", *PARTS):
            yield f"The weights of {name} were trained with {differing}, which this run does not take over."
        if resized:
            yield f"These weights have another size than in {name}, so they are partly new: {', '.join(resized)}."
