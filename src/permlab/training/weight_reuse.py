"""Taking the weights of an earlier run: as the start of training (`init_from`), or in place of training."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor
from torch.nn.parameter import is_lazy

from permlab.data import Splits
from permlab.data.protocol import Preprocessing
from permlab.data.row_ids import RowIds, ids_of_batches
from permlab.errors import PermlabError, SettingError
from permlab.nn import Predictor
from permlab.runs.folder import RunFolder, StoredRun
from permlab.runs.plan import PARTS, Plan, digest, is_only_for_testing, renamed, shown
from permlab.runs.result import Result, Training
from permlab.spec import Batch, Spec
from permlab.training.leakage import seen_by
from permlab.training.loading import stored_weights
from permlab.training.model_builder import build_predictor
from permlab.training.module import Learner
from permlab.training.tensorboard import log_scores
from permlab.training.testing import Tester

# As the start of training


class WarmStart:
    """The source run that a plan's `init_from` names.

    Attributes:
        preprocessing: The source's spec, vocabulary and classes, by which the new run must read its data.
        seen_rows: The rows that the source's weights have seen.
    """

    def __init__(self, plan: Plan) -> None:
        source = RunFolder(Path(plan.config["init_from"])).open()
        spec, weights = stored_weights(source)
        # Two PEs may give one name to weights that mean different things, as the learned PE and T5's do.
        replaced_parts = [part for part in PARTS if _class_of(part, source.plan) != _class_of(part, plan)]
        self._left_out = [name for name in weights if any(f".{part}." in name for part in replaced_parts)]
        self._weights = {name: weight for name, weight in weights.items() if name not in self._left_out}
        self._plan = plan
        self._source = source
        self.preprocessing = Preprocessing(spec, source.encoding)
        self.seen_rows = seen_by(source, list(map(Path, plan.fingerprint.data)))

    def load_into(self, predictor: Predictor, splits: Splits) -> list[str]:
        """Copy the source's weights into the model, and return notes on those that differ.

        Where new data change a weight's size, as more classes do, the part that both sizes cover is copied.
        """
        path = self._source.path
        weights = self._weights
        difference = input_mismatch(self.preprocessing, splits)
        if difference:
            raise SettingError(f"The model of init_from={path} cannot read this task: {difference}.")
        self._check_same_architecture()

        state = predictor.state_dict()
        resized = [name for name in weights if name in state and weights[name].shape != state[name].shape]
        for name in resized:
            overlap = tuple(slice(min(sizes)) for sizes in zip(state[name].shape, weights[name].shape, strict=True))
            state[name][overlap] = weights[name][overlap]  # a state dict shares its memory with the model
        whole = {name: weight for name, weight in weights.items() if name not in resized}
        predictor.load_state_dict(whole, strict=False)

        notes = []
        other_settings = self._differing_settings("model", *PARTS)
        if other_settings:
            notes.append(f"{path.name} was trained with {other_settings}. This run keeps its own settings.")
        new = [name for name in state if name not in weights]
        unused = self._left_out + [name for name in weights if name not in state]
        lists = {
            f"These weights have another size than in {path.name}, so they are partly new": resized,
            f"These weights are new, since {path.name} lacks them": new,
            f"These weights of {path.name} are left out, since this model lacks them": unused,
        }
        return notes + [f"{heading}: {', '.join(names)}." for heading, names in lists.items() if names]

    def _check_same_architecture(self) -> None:
        """Build this run's model for the source's data, and raise SettingError if the source's weights do not fit."""
        weights = self._weights
        state = build_predictor(self._plan.config, self.preprocessing.spec).state_dict()
        shared = [name for name in state if name in weights]
        misfits = [name for name in shared if not is_lazy(state[name]) and state[name].shape != weights[name].shape]
        if not shared or self._differing_settings("model._target_"):  # only a part, such as the PE, may add weights
            misfits += sorted(state.keys() ^ weights.keys())
        if misfits:
            remedy = self._differing_settings("model", "twin", *PARTS) or "the same code for the model"
            raise SettingError(
                f"The weights of init_from={self._source.path}, such as {misfits[0]}, do not fit this model. "
                f"Use {remedy}."
            )

    def _differing_settings(self, *sections: str) -> str:
        """Return the source's settings in these sections that differ from this run's, written as overrides."""
        theirs = self._source.plan.settings
        ours = self._plan.settings
        differing = [name for name in theirs | ours if theirs.get(name) != ours.get(name)]
        overrides = []
        for name in differing:
            section, dot, _ = name.partition(".")
            if section in sections and dot and section in differing:
                continue  # another option is chosen, such as another PE, and its own settings come with it
            was_ignored = name in PARTS and theirs.get(name) is None  # as `positions` is without a PE
            if (name in sections or section in sections) and not (was_ignored or is_only_for_testing(name)):
                overrides.append(f"{name}={shown(name, theirs.get(name))}")
        return " ".join(overrides)


def _class_of(part: str, plan: Plan) -> str | None:
    return (plan.config.get(part) or {}).get("_target_")


def input_mismatch(trained: Preprocessing, splits: Splits) -> str | None:
    """Say how the inputs in `splits` differ from those that some weights were `trained` on, or return None."""
    old = trained.encoding
    new = splits.encoding or {}
    old_inputs = _describe_inputs(trained.spec, old)
    new_inputs = _describe_inputs(splits.spec, new)
    if old_inputs != new_inputs:
        return f"its inputs are {old_inputs}, and these are {new_inputs}"
    old_columns = _input_columns(old)
    new_columns = _input_columns(new)
    if old_columns != new_columns and sorted(old_columns) == sorted(new_columns):
        return f"it reads these columns in the order {', '.join(old_columns)}"
    if any(old.get(key) != new.get(key) for key in ("vocabulary", "characters")):
        return "it has another vocabulary"
    return None


def _describe_inputs(spec: Spec, encoding: dict[str, Any]) -> str:
    kind = encoding.get("layout", {}).get("tokens") or "tokens"
    parts = []
    if spec.sizes:
        parts.append(f"{kind} with {' × '.join(map(str, spec.sizes))} ids")
    if spec.features:
        parts.append(f"{spec.features} numbers for each element")
    return " and ".join(parts)


def _input_columns(encoding: dict[str, Any]) -> list[str]:
    """Return the names of a file's input and static columns, if it has a header."""
    if not encoding.get("names"):
        return []
    roles = encoding["roles"]
    return list(map(str, roles["input"] + roles["static"]))


# In place of training


class DataDigests(NamedTuple):
    """Digests of a run's rows, as result.json stores them.

    Equal training settings are not enough to reuse weights, since a setting for testing can change the training rows.
    With `task=recall`, for example, a longer test needs a larger vocabulary.
    """

    training_digest: str
    validation_digest: str
    test_digest: str


def data_digests(splits: Splits, first_batches: list[Batch]) -> DataDigests:
    encoding = splits.encoding or {}
    spec = replace(splits.spec, max_length=0, positive=1)  # these two may depend on the settings for testing
    preprocessing = [repr(spec), encoding.get("vocabulary"), encoding.get("classes"), splits.train_rows]
    row_ids = splits.row_ids or [
        _ids_of_synthetic_rows(batches, spec) for batches in (first_batches, splits.validation, splits.test)
    ]
    training, validation, test = (ids.digest for ids in row_ids)
    batch_order = ids_of_batches(first_batches).digest
    return DataDigests(digest([preprocessing, training, batch_order]), validation, test)


def _ids_of_synthetic_rows(batches: list[Batch], spec: Spec) -> RowIds:
    if spec.coordinates == "coupled":  # these add two columns, and the rows should count as the same without them
        batches = [batch._replace(inputs=batch.inputs[..., :-2]) for batch in batches]
    return ids_of_batches(batches)


def reuse_weights(
    finished_runs: list[StoredRun], plan: Plan, digests: DataDigests, tester: Tester, loggers: list[Logger]
) -> Training | None:
    """Give the learner the weights and history of the first finished run that training would reproduce.

    Return that run's training record, or None if there is no such run.
    """
    learner = tester.learner
    for source in finished_runs:
        result = source.result
        training = result.training
        has_same_rows = (training.training_digest, training.validation_digest) == digests[:2]
        validation = _load_if_equivalent(source, tester) if has_same_rows else None
        if validation is None:
            continue

        stale = _stale_scores(result, plan, learner)
        for old_row in result.history:
            row = _without(old_row, stale)
            step = row["step"]
            if step == training.kept_step:  # a metric that the source lacked is known only for the kept weights
                row = validation | row
            learner.history.append(row)
            log_scores(loggers, _without(row, {"step"}), int(step) - 1)
        tester.say("Runs that differ only in how they are tested share one training.")
        validation |= _without(training.validation, stale)
        return replace(training, validation=validation, reused_from=training.reused_from or source.path.name)
    if finished_runs:
        tester.say("These settings for testing change the vocabulary, the split or the model, so the run trains anew.")
    return None


def _load_if_equivalent(source: StoredRun, tester: Tester) -> dict[str, float] | None:
    """Load the source's weights if they mean the same in this model. Otherwise change nothing, and return None.

    Return the validation scores if they had to be computed, and otherwise an empty dict.
    """
    predictor = tester.learner.predictor
    try:
        spec, weights = stored_weights(source)
    except PermlabError:  # another worker has begun to replace that run
        return None
    initial_weights = {name: weight.clone() for name, weight in predictor.state_dict().items()}
    if _shapes(weights) != _shapes(initial_weights):
        return None
    predictor.load_state_dict(weights)
    if spec.max_length == predictor.spec.max_length:
        return tester.validation_scores() if tester.learner.metrics else {}

    # A model may use the greatest length in its formula, which the validation loss would show.
    validation = tester.validation_scores()
    if math.isclose(validation.get("val/loss", math.nan), source.result.training.validation["val/loss"], rel_tol=1e-6):
        return validation
    predictor.load_state_dict(initial_weights)
    return None


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}


def _without(scores: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in scores.items() if name not in names}


def _stale_scores(source: Result, plan: Plan, learner: Learner) -> set[str]:
    """Return the names of the source's validation metrics that `plan` lacks, or may compute in another way."""
    theirs, ours = (renamed(each.config.get("metrics") or {}, each.fingerprint.data) for each in (source.plan, plan))
    has_same_code = set(source.plan.fingerprint.plugins.values()) <= set(plan.fingerprint.plugins.values())
    changed = {name for name, node in theirs.items() if node != ours.get(name) or not has_same_code}
    return {f"val/{name}" for name in changed - set(learner.objective.scores)} - {learner.monitor}
