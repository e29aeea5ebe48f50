"""Examining a run's trained model: which reorderings it is blind to, and which layers know position."""

from collections import Counter
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from permlab.data import Splits
from permlab.errors import PermlabError, SettingError
from permlab.nn import Predictor
from permlab.nn.positions import split_coordinates
from permlab.nn.wrappers import WHAT_MOVES, FixedCoordinates
from permlab.runs.result import BLIND_TO, Probe, Symmetry
from permlab.scoring.objective import RowResults, objective_of
from permlab.spec import UNSCORED, Batch
from permlab.symmetry.audit.auditing import AS_GIVEN, audit_within, holds, holds_untrained
from permlab.symmetry.audit.report import AuditReport
from permlab.symmetry.budget import Budget
from permlab.symmetry.ceiling import Ceiling, TargetOutputs, ceiling
from permlab.symmetry.groups import Group
from permlab.training.outputs import residuals_of, shuffled

_AUDIT_LENGTHS = (64, 16)  # the second if the calls run out, as for a recurrent model that forgets early elements
_AUDIT_ROWS = 32
_CHECK_LENGTH = 1024  # a group that was found on shortened rows is checked on rows up to this long
_MAX_CALLS = 1000  # a limit on calls and not on time, so that a run's result is repeatable
_STOPPED_EARLY = f"The audit stopped early, at {_MAX_CALLS:,} calls. `permlab audit` on the run's folder does it all."
_GROUP_KEYS = ("order", "blocks", "generators", "checked_length")  # in result.json, beside an AuditReport's fields
_SAMPLES_PER_BATCH = 4
_RESIDUAL_TOLERANCE = 1e-4
_NEAR_CEILING = 0.02

_MAX_PROBE_STATES = 40_000
_MAX_PROBE_LENGTH = 128

# The audit


class _GroupSearch(NamedTuple):
    report: AuditReport
    group: Group  # the report's group, at the greatest length where it was confirmed
    architectural: bool | None = None  # whether the group also holds with random weights
    stopped_early: bool = False
    fails_at: int | None = None  # a length at which the group does not hold


def audit_run(predictor: Predictor, splits: Splits, rows: RowResults) -> tuple[Symmetry, float | None]:
    """Return the `symmetry` and the `ceiling` of result.json. `rows` are the model's results on the test rows."""
    spec = predictor.spec
    audited = predictor
    test = splits.test
    if spec.coordinates:  # the elements are reordered among made-up coordinates
        audited = FixedCoordinates(predictor)
        test = [batch._replace(inputs=split_coordinates(batch.inputs, spec)[0]) for batch in test]
    try:
        search = _find_group(audited, test)
    except PermlabError as error:  # the run's scores are still worth having
        return _undecided(f"The audit could not run. {error}"), None
    report, group, architectural, stopped_early, fails_at = search

    if spec.coordinates and group.order > 1:
        # Blindness at made-up coordinates counts only if the model also ignores all order at the real ones.
        is_confirmed = group.name == "all" and _ignores_order(predictor, splits.test)
        if not is_confirmed:
            return _undecided(f"Which reorderings this model sees depends on a row's coordinates. {WHAT_MOVES}"), None
    bound = None
    if objective_of(spec).has_ceiling and report.decided and not (splits.no_ceiling or spec.coordinates):
        bound = _ceiling(search, test, rows, spec.per_element)

    only_up_to = group.length if group.length < max(map(_longest_row, test)) else None
    sentences = [_describe_finding(report, architectural, only_up_to)]
    if bound and report.group.order > 1:
        sentences.append(_describe_ceiling(bound, architectural, rows.mean(rows.score)))
    if fails_at:
        sentences.append(f"At length {fails_at} it sees more.")
    if spec.coordinates:
        sentences.append(WHAT_MOVES)
    if stopped_early:
        sentences.append(_STOPPED_EARLY)

    details = report.to_dict()
    details |= details.pop("group")  # result.json has the group's fields beside the report's
    details |= {"group": details.pop("name"), "checked_length": group.length}
    symmetry = Symmetry(
        group=details["group"],
        length=details["length"],
        decided=report.decided,
        faults=report.faults,
        architectural=architectural,
        only_up_to=only_up_to,
        fails_at=fails_at,
        stopped_early=stopped_early,
        reading=" ".join(sentences),
        audit=details,
    )
    if bound is None:
        return symmetry, None
    symmetry = replace(
        symmetry,
        related_share=bound.related_share,
        ceiling_informative=bound.informative,
        ceiling_seeing_all=bound.seeing_all,
    )
    return symmetry, bound.accuracy


def _find_group(predictor: Predictor, test: list[Batch]) -> _GroupSearch:
    """Search for the group on shortened rows, and then check it on whole rows and with random weights."""
    batch = max(test, key=_longest_row)
    longest = _longest_row(batch)
    kind = objective_of(predictor.spec).symmetry
    mask = "valid" if predictor.takes_valid else None
    options = AS_GIVEN._replace(axes={"inputs": 1}, mask=mask)

    def example(length: int, count: int) -> dict[str, Tensor]:
        """Return the `count` longest rows as the model's arguments, cut to `length` if they are longer."""
        rows = batch.select(batch.valid.sum(1).argsort(descending=True, stable=True)[:count])
        if longest > length:
            rows = rows.cut(length)
            rows = rows.select(rows.valid.any(1))
        return {"inputs": rows.inputs, "valid": rows.valid} if mask else {"inputs": rows.inputs}

    for length in _AUDIT_LENGTHS:
        is_shortened = longest > length and _accepts(predictor, example(length, 1)["inputs"])
        rows = example(length if is_shortened else longest, _AUDIT_ROWS)
        budget = Budget(max_calls=_MAX_CALLS)
        report = audit_within(budget, predictor, rows, kind, options)
        stopped_early = not report.decided and budget.calls >= _MAX_CALLS
        if not stopped_early or longest <= _AUDIT_LENGTHS[-1]:
            break
    group = report.group
    if not report.decided or group.order == 1:
        return _GroupSearch(report, group, stopped_early=stopped_early)

    fails_at = None
    if is_shortened:  # a model may be blind to more on short rows, as one with a wide window is
        whole_row = example(_CHECK_LENGTH, 1)
        longer_group = Group.named(group.name, min(longest, _CHECK_LENGTH))
        if longer_group.order > 1:
            if holds(predictor, whole_row, longer_group, kind):
                rows = whole_row
                group = longer_group
            else:
                fails_at = longer_group.length
    return _GroupSearch(report, group, holds_untrained(predictor, rows, group, kind), fails_at=fails_at)


def _longest_row(batch: Batch) -> int:
    return int(batch.valid.sum(1).max())


@torch.no_grad()
def _accepts(predictor: Predictor, inputs: Tensor) -> bool:
    """Return False if the model fails on these inputs, as it does on shortened rows if a layer takes whole rows."""
    try:
        predictor(inputs)
    except Exception:
        return False
    return True


def _ignores_order(predictor: Predictor, test: list[Batch]) -> bool:
    """Return True if neither shuffling nor reversing changes the outputs, on rows from all over the test set."""
    for batch in test:
        for first in range(min(_SAMPLES_PER_BATCH, batch.rows)):
            residuals = residuals_of(predictor, batch.select(slice(first, None, _SAMPLES_PER_BATCH)))
            if not max(residuals.values()) < _RESIDUAL_TOLERANCE:  # NaN fails too
                return False
    return True


def _undecided(reading: str) -> Symmetry:
    """Return the record of an audit without a finding. Its keys are all there, so that every result has the same."""
    names = [*(field.name for field in fields(AuditReport)), *_GROUP_KEYS]
    details = dict.fromkeys(name for name in names if name not in Symmetry.__dataclass_fields__)
    return Symmetry(group="other", decided=False, reading=reading, audit=details)


def _ceiling(search: _GroupSearch, test: list[Batch], rows: RowResults, per_element: bool) -> Ceiling:
    inputs = []
    scored_positions = []
    for batch in test:
        for row, valid, target in zip(*(tensor.numpy() for tensor in batch), strict=True):
            inputs.append(row[valid])
            if per_element:
                scored_positions.append(np.flatnonzero(target[valid] != UNSCORED))
    answers = TargetOutputs(rows.answer.numpy(), rows.kept_outputs.numpy())
    checked_length = search.group.length
    return ceiling(search.report.group, inputs, rows.target.numpy(), answers, checked_length, scored_positions or None)


def _describe_finding(report: AuditReport, architectural: bool | None, only_up_to: int | None) -> str:
    is_blind = report.group.order > 1
    blind_to = BLIND_TO[report.group.name] if is_blind else ""
    if not report.decided:
        at_least = f" It is blind at least to {blind_to}." if is_blind and report.outcome == "at least" else ""
        return f"The audit could not decide which reorderings this model sees.{at_least}"
    if not is_blind:
        scope = f", among the first {only_up_to} elements of a row" if only_up_to else ""
        return f"Sees every reordering that was tried{scope}."

    if only_up_to:
        blind_to += f", as far as length {only_up_to}"
    if report.kind == "equivariant":
        blind_to += ": reordering a row only reorders its outputs"
    if architectural:
        return f"The architecture is blind to {blind_to}."
    if architectural is None:
        return f"These weights ignore {blind_to}. Whether the architecture does could not be told."
    return f"These weights ignore {blind_to}. Other weights of this architecture need not."


def _describe_ceiling(bound: Ceiling, architectural: bool | None, score: float) -> str:
    accuracy = bound.accuracy
    if not bound.informative:
        return "Few test rows are reorderings of each other, so they set no useful ceiling on a blind model's score."
    if accuracy == 1:
        return "That rules out no accuracy on this test set."
    if accuracy == bound.seeing_all:
        return "That costs nothing here: identical test rows with different labels set the ceiling."
    capped = f"That caps accuracy at {accuracy:.3f}"
    if not architectural:
        return f"{capped}."
    if score < accuracy - _NEAR_CEILING:
        return f"{capped}: more training may reach that, and cannot pass it."
    return f"{capped}, so no training can help."


# The position probe


def position_probe(predictor: Predictor, batches: list[Batch]) -> Probe:
    """Measure how well a linear classifier tells an element's position from its state, before and after each layer.

    The rows are shuffled and all of one length, so that neither their values nor their length give a position away.
    """
    if predictor.spec.coordinates:
        raise SettingError("It predicts an element's index, but this model's positions come from the data.")
    trace: Any = getattr(predictor.eval().model, "trace", None)
    lengths = torch.cat([batch.valid.sum(1) for batch in batches])
    ((row_length, _),) = Counter(lengths.tolist()).most_common(1)
    probed_length = min(row_length, _MAX_PROBE_LENGTH)
    inputs = torch.cat([_rows_of_length(batch, row_length) for batch in batches])
    inputs = inputs[: _MAX_PROBE_STATES // probed_length]
    if trace is None or len(inputs) < 4:
        raise SettingError("It needs a model with the method `trace`, and four test rows of one length.")

    rows = shuffled(Batch(inputs, torch.ones(inputs.shape[:2], dtype=torch.bool), torch.zeros(len(inputs))))
    states_by_pass = []
    with torch.no_grad():
        for inputs, valid, _ in rows.passes():
            centred, _ = predictor.subtract_level(inputs, valid)
            layers = trace(predictor.standardise(centred), valid)
            states_by_pass.append([states[:, :probed_length] for states, _ in layers])
    accuracies = [_probe_accuracy(torch.cat(states)) for states in zip(*states_by_pass, strict=True)]
    return Probe(accuracies, chance=1 / probed_length)


def _rows_of_length(batch: Batch, length: int) -> Tensor:
    """Return the inputs (rows, length, ...) of the rows with exactly `length` elements, without their padding."""
    has_length = batch.valid.sum(1, keepdim=True) == length
    return batch.inputs[batch.valid & has_length].unflatten(0, (int(has_length.sum()), length))


def _probe_accuracy(states: Tensor) -> float:
    """Fit a logistic regression on the first half of the rows of `states` (rows, N, D), and score it on the second."""
    _, length, width = states.shape
    training, held_out = (half.flatten(0, 1).float() for half in states.chunk(2))
    # On whitened states, a few dozen steps converge.
    variances, directions = torch.linalg.eigh(training.T.cov().reshape(width, width))
    whitening = directions / (variances.clamp(min=0) + 1e-4 * variances.max() + 1e-12).sqrt()
    mean = training.mean(0)
    training = (training - mean) @ whitening
    held_out = (held_out - mean) @ whitening

    weights = torch.zeros(width, length, requires_grad=True)
    biases = torch.zeros(length, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, biases], max_iter=50, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(training @ weights + biases, torch.arange(len(training)) % length)
        loss.backward()
        return loss

    optimizer.step(closure)
    predicted = (held_out @ weights + biases).argmax(1)
    return float((predicted == torch.arange(len(held_out)) % length).double().mean())
