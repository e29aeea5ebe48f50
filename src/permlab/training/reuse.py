"""Taking over the weights of a run that differs only in how it is tested."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor

from permlab.data import Splits
from permlab.data.row_ids import RowIds, ids_of_batches
from permlab.errors import PermlabError
from permlab.runs.folder import StoredRun
from permlab.runs.plan import Plan, digest, renamed
from permlab.runs.result import Result, Training
from permlab.spec import Batch, Spec
from permlab.training import Learner
from permlab.training.loading import stored_weights
from permlab.training.tensorboard import log_scores
from permlab.training.testing import Tester


class Digests(NamedTuple):
    """Of a run's rows. A setting for testing may change its training rows too, as `recall`'s lengths do."""

    training_digest: str
    validation_digest: str
    test_digest: str

    @classmethod
    def of(cls, splits: Splits, first_batches: list[Batch]) -> "Digests":
        encoding = splits.encoding or {}
        spec = replace(splits.spec, max_length=0, positive=1)  # these two may depend on the settings for testing
        coding = [repr(spec), encoding.get("vocabulary"), encoding.get("classes"), splits.train_rows]
        drawn = (_ids_of_drawn_rows(batches, spec) for batches in (first_batches, splits.validation, splits.test))
        training, validation, test = (ids.digest for ids in splits.row_ids or drawn)
        return cls(digest([coding, training, ids_of_batches(first_batches).digest]), validation, test)


def _ids_of_drawn_rows(batches: list[Batch], spec: Spec) -> RowIds:
    """Coupled positions add two columns to rows that are otherwise the same."""
    if spec.coordinates == "coupled":
        batches = [batch._replace(inputs=batch.inputs[..., :-2]) for batch in batches]
    return ids_of_batches(batches)


def reuse_weights(
    finished_runs: list[StoredRun], plan: Plan, digests: Digests, tester: Tester, loggers: list[Logger]
) -> Training | None:
    """Give the learner the weights and curves of the first finished run that learned from the same rows, if any."""
    learner, predictor = tester.learner, tester.learner.predictor
    for earlier in finished_runs:
        result, training = earlier.result, earlier.result.training
        if (digests.training_digest, digests.validation_digest) != (
            training.training_digest,
            training.validation_digest,
        ):
            continue
        try:
            spec, weights = stored_weights(earlier)
        except PermlabError:  # another worker has begun to replace that run
            continue
        untrained = {name: each.clone() for name, each in predictor.state_dict().items()}
        if _shapes(weights) != _shapes(untrained):
            continue
        predictor.load_state_dict(weights)
        same_max_length = spec.max_length == predictor.spec.max_length  # a model may have that length in its formula
        validation = tester.validation() if learner.metrics or not same_max_length else {}
        if same_max_length or math.isclose(
            validation.get("val/loss", -1), training.validation["val/loss"], rel_tol=1e-6
        ):
            stale = _stale_scores(result, plan, learner)
            rows_logged = [{name: each for name, each in row.items() if name not in stale} for row in result.history]
            # A metric that the earlier run lacked is known for the kept weights alone.
            learner.history = [validation | row if row["step"] == training.kept_step else row for row in rows_logged]
            kept = validation | {name: each for name, each in training.validation.items() if name not in stale}
            for row in learner.history:
                log_scores(loggers, {name: each for name, each in row.items() if name != "step"}, int(row["step"]) - 1)
            tester.say("Runs that differ only in how they are tested share one training.")
            return replace(training, validation=kept, reused_from=training.reused_from or earlier.path.name)
        predictor.load_state_dict(untrained)
    if finished_runs:
        tester.say(
            "Here the settings for testing also change the vocabulary, the split or the model, so it trains anew."
        )
    return None


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: each.shape for name, each in weights.items()}


def _stale_scores(earlier: Result, plan: Plan, learner: Learner) -> set[str]:
    """The earlier run's metrics that `plan` lacks, or may count in another way."""
    theirs, ours = (renamed(each.config.get("metrics") or {}, each.fingerprint.data) for each in (earlier.plan, plan))
    is_same_code = set(earlier.plan.fingerprint.plugins.values()) <= set(plan.fingerprint.plugins.values())
    other = {name for name, node in theirs.items() if node != ours.get(name) or not is_same_code}
    return {f"val/{name}" for name in other - set(learner.objective.scores)} - {learner.monitor}
