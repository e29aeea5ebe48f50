"""`init_from`: training that starts from another run's weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from permlab.data.tasks.protocol import Coding
from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.phrases import those_that_apply
from permlab.runs.folder import RunFolder
from permlab.runs.plan import GROUPS, PARTS, Plan, is_only_for_testing, shown
from permlab.spec import Spec
from permlab.training import TaskData
from permlab.training.loading import stored_weights
from permlab.training.model_builder import build_predictor
from permlab.training.row_record import seen_by


class WarmStart:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._run = RunFolder(Path(plan.config["init_from"])).open()
        spec, self._weights = stored_weights(self._run)
        self.coding = Coding(spec, self._run.encoding)
        self.seen = seen_by(self._run, list(map(Path, plan.fingerprint.data)))

    def load_into(self, predictor: Predictor, data: TaskData) -> list[str]:
        """Copy the source's weights, and return notes. Of a weight that grew with the data, copy the overlap."""
        if difference := input_mismatch(self.coding, data):
            raise SettingError(f"init_from={self._run.path} cannot read this task: {difference}.")
        self._check_same_model()
        state = predictor.state_dict()
        shared = [name for name in self._weights if name in state]
        resized = [name for name in shared if self._weights[name].shape != state[name].shape]
        with torch.no_grad():
            for name in resized:
                sizes = zip(state[name].shape, self._weights[name].shape, strict=True)
                corner = tuple(slice(min(pair)) for pair in sizes)
                state[name][corner] = self._weights[name][corner]
        predictor.load_state_dict({name: self._weights[name] for name in shared if name not in resized}, strict=False)
        new = [name for name in state if name not in self._weights]
        unused = [name for name in self._weights if name not in state]
        return list(self._notes(resized, new, unused))

    def _check_same_model(self) -> None:
        """For the source's own data, the weights that both models have must have one shape, and there must be some."""
        state = build_predictor(self._plan.config, self.coding.spec).state_dict()
        shared = [name for name in state if name in self._weights]
        misfits = [
            name for name in shared if not is_lazy(state[name]) and state[name].shape != self._weights[name].shape
        ]
        if not shared or self._differing("model._target_"):
            misfits += sorted(state.keys() ^ self._weights.keys())
        if misfits:
            remedy = self._differing("model", "twin", *PARTS) or "the same code for the model"
            raise SettingError(
                f"The weights of init_from={self._run.path} do not fit this model, as {misfits[0]} shows. Use {remedy}."
            )

    def _differing(self, *sections: str) -> str:
        """The source's settings in these sections that are not this run's, without those that come with a choice."""
        was, now = self._run.plan.settings, self._plan.settings
        names = [
            name
            for name in was | now
            if (name in sections or name.partition(".")[0] in sections) and was.get(name) != now.get(name)
        ]
        choices = [name for name in names if name in GROUPS]
        named = [name for name in names if name in choices or name.partition(".")[0] not in choices]
        return " ".join(f"{name}={shown(name, was.get(name))}" for name in named if not is_only_for_testing(name))

    def _notes(self, resized: list[str], new: list[str], unused: list[str]) -> Iterator[str]:
        name = self._run.path.name
        if differing := self._differing("model", *PARTS):
            yield f"The weights of {name} were trained with {differing}, which this run does not take over."
        if resized:
            yield f"These weights have another size than in {name}, so they are partly new: {', '.join(resized)}."
        if new:
            yield f"These weights are new, since {name} lacks them: {', '.join(new)}."
        if unused:
            yield f"These weights of {name} are left out, since this model lacks them: {', '.join(unused)}."


def input_mismatch(earlier: Coding, data: TaskData) -> str | None:
    """How the rows differ from those that the earlier weights can read, if they do."""
    was, now = _inputs(earlier.spec, earlier.encoding), _inputs(data.spec, data.splits.encoding or {})
    if was != now:
        return f"its inputs are {was}, and these are {now}"
    columns = _columns(earlier.encoding), _columns(data.splits.encoding or {})
    if columns[0] != columns[1] and sorted(columns[0]) == sorted(columns[1]):
        return f"it reads these columns in the order {', '.join(columns[0])}"
    is_same = all(
        earlier.encoding.get(key) == (data.splits.encoding or {}).get(key) for key in ("vocabulary", "characters")
    )
    return None if is_same else "its ids stand for other tokens than these"


def _columns(encoding: dict[str, Any]) -> list[str]:
    """The names of a file's inputs and static columns."""
    return list(map(str, encoding["roles"]["input"] + encoding["roles"]["static"])) if encoding.get("names") else []


def _inputs(spec: Spec, encoding: dict[str, Any]) -> str:
    kind = encoding.get("layout", {}).get("tokens") or "tokens"
    parts = {
        f"{kind} with {' × '.join(map(str, spec.sizes))} ids": spec.sizes,
        f"{spec.features} numbers for each element": spec.features,
    }
    return " and ".join(those_that_apply(parts))
