"""Auditing a run's trained model, and saying what follows for its score."""

from contextlib import suppress
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from permlab.data import Splits
from permlab.errors import PermlabError
from permlab.nn import Predictor
from permlab.nn.coordinates import split_coordinates
from permlab.nn.fixed_places import WHAT_MOVES, FixedPlaces
from permlab.runs.result import BLIND_TO, Symmetry
from permlab.scoring.objective import RowResults, objective_of
from permlab.spec import UNSCORED, Batch
from permlab.symmetry.audit.auditing import AS_GIVEN, audit_within, holds, holds_untrained
from permlab.symmetry.audit.report import AuditReport
from permlab.symmetry.budget import Budget
from permlab.symmetry.ceiling import Answers, Ceiling, ceiling
from permlab.symmetry.groups import Group
from permlab.training.outputs import residuals_of

_AUDIT_LENGTHS = (64, 16)  # the second if the calls run out, as for a recurrent model that forgets early elements
_CHECK_LENGTH = 1024  # a group that the audit found is tried on rows this long
_MOST_CALLS = 1000  # counted and not timed, so that a run's result is repeatable
_STOPPED = f"The audit stopped early, at {_MOST_CALLS:,} calls. `permlab audit` on the run's folder does it all."
_SPACING, _ROUNDING = 4, 1e-4
_NEAR_CEILING = 0.02
_FURTHER_KEYS = ("order", "blocks", "generators", "checked_length")


def _example(batches: list[Batch], length: int | None, count: int = 32) -> dict[str, Tensor]:
    """Some of the longest rows, cut to `length` if they have more elements."""
    batch = max(batches, key=_longest)
    rows = batch.select(batch.valid.sum(1).argsort(descending=True, stable=True)[:count])
    if length and _longest(rows) > length:
        rows = rows.cut(length)
        rows = rows.select(rows.valid.any(1))
    return {"inputs": rows.inputs, "valid": rows.valid}


def _longest(batch: Batch) -> int:
    return int(batch.valid.sum(1).max())


def _scored_positions(batch: Batch) -> list[np.ndarray]:
    pairs = zip(batch.target.numpy(), batch.valid.numpy(), strict=True)
    return [np.flatnonzero(target[real] != UNSCORED) for target, real in pairs]


def _takes_shorter_rows(predictor: Predictor, example: dict[str, Tensor]) -> bool:
    """A model may have a layer for whole rows."""
    with suppress(Exception), torch.no_grad():
        predictor(example["inputs"])
        return True
    return False


class _Finding(NamedTuple):
    report: AuditReport
    group: Group  # the report's, at the length up to which it was confirmed
    architectural: bool | None
    stopped_early: bool
    fails_at: int | None = None


def _audit(predictor: Predictor, test: list[Batch]) -> _Finding:
    """Find the group on rows of a fixed length, and then check it on whole rows and with new weights."""
    longest = max(map(_longest, test))
    kind = objective_of(predictor.spec).symmetry

    def example(length: int | None, count: int = 32) -> dict[str, Tensor]:
        rows = _example(test, length, count)
        return rows if predictor.takes_valid else {"inputs": rows["inputs"]}

    options = AS_GIVEN._replace(axes={"inputs": 1}, mask="valid" if predictor.takes_valid else None)
    for length in _AUDIT_LENGTHS:
        can_cut = longest > length and _takes_shorter_rows(predictor, _example(test, length, 1))
        rows = example(length if can_cut else None)
        budget = Budget(max_calls=_MOST_CALLS)
        report = audit_within(budget, predictor, rows, kind, options)
        if report.decided or budget.calls < _MOST_CALLS or longest <= _AUDIT_LENGTHS[-1]:
            break
    group = report.group
    fails_at = None
    if not report.decided or group.order == 1:
        return _Finding(report, group, None, stopped_early=not report.decided and budget.calls >= _MOST_CALLS)
    if can_cut:  # a wide window, say, is blind to more on short rows
        whole = example(_CHECK_LENGTH, 1)
        full_length_group = Group.named(group.name, min(longest, _CHECK_LENGTH))
        if full_length_group.order > 1 and holds(predictor, whole, full_length_group, kind):
            rows, group = whole, full_length_group
        elif full_length_group.order > 1:
            fails_at = full_length_group.length
    return _Finding(report, group, holds_untrained(predictor, rows, group, kind), False, fails_at)


def audit_run(predictor: Predictor, splits: Splits, rows: RowResults) -> tuple[Symmetry, float | None]:
    """The `symmetry` and the `ceiling` of result.json."""
    test = splits.test
    spec = predictor.spec
    objective = objective_of(spec)
    with_coordinates = predictor
    if spec.coordinates:
        predictor = FixedPlaces(predictor)
        test = [batch._replace(inputs=split_coordinates(batch.inputs, spec)[0]) for batch in test]
    try:
        report, group, architectural, stopped_early, fails_at = _audit(predictor, test)
    except PermlabError as error:  # the scores are still worth having
        return _undecided(f"The audit could not run. {error}"), None
    if (
        spec.coordinates
        and group.order > 1
        and not (group.name == "all" and _ignores_shuffling(with_coordinates, splits.test))
    ):
        return _undecided(f"Which reorderings this model sees depends on a row's coordinates. {WHAT_MOVES}"), None
    limit = None
    if objective.has_ceiling and report.decided and not splits.no_ceiling and not spec.coordinates:
        limit = _ceiling_of(report.group, group.length, test, rows, predictor.spec.per_element)
    found = report.to_dict()
    found |= found.pop("group")  # its fields stand beside the report's
    found |= {"group": found.pop("name"), "checked_length": group.length}
    up_to = group.length if group.length < max(map(_longest, test)) else None
    reading = _summary_sentence(report, architectural, limit, up_to, rows.mean(rows.score))
    reading += f" At length {fails_at} it sees more." if fails_at else ""
    reading += f" {WHAT_MOVES}" if spec.coordinates else ""
    symmetry = Symmetry(
        group=found["group"],
        length=found["length"],
        decided=found["decided"],
        faults=found["faults"],
        architectural=architectural,
        only_up_to=up_to,
        fails_at=fails_at,
        stopped_early=stopped_early,
        related_share=limit.related_share if limit else None,
        ceiling_informative=limit.informative if limit else None,
        ceiling_seeing_all=limit.seeing_all if limit else None,
        reading=f"{reading} {_STOPPED}" if stopped_early else reading,
        audit=found,
    )
    return symmetry, limit.accuracy if limit else None


def _ignores_shuffling(predictor: Predictor, test: list[Batch]) -> bool:
    """On rows from all over the test set, with their own coordinates."""
    parts = (batch.select(slice(first, None, _SPACING)) for batch in test for first in range(min(_SPACING, batch.rows)))
    return all(max(residuals_of(predictor, part).values()) < _ROUNDING for part in parts)


def _undecided(reading: str) -> Symmetry:
    """It has an audit's keys, so that every result.json has the same."""
    names = [*(field.name for field in fields(AuditReport)), *_FURTHER_KEYS]
    unknown = dict.fromkeys(name for name in names if name not in Symmetry.__dataclass_fields__)
    return Symmetry(group="other", decided=False, reading=reading, audit=unknown)


def _ceiling_of(group: Group, checked_length: int, test: list[Batch], rows: RowResults, per_element: bool) -> Ceiling:
    inputs = [row[real] for batch in test for row, real in zip(batch.inputs.numpy(), batch.valid.numpy(), strict=True)]
    positions = [each for batch in test for each in _scored_positions(batch)] if per_element else None
    answers = Answers(rows.answer.numpy(), rows.signature.numpy())
    return ceiling(group, inputs, rows.target.numpy(), answers, checked_length, positions)


def _summary_sentence(
    report: AuditReport, architectural: bool | None, limit: Ceiling | None, up_to: int | None, score: float
) -> str:
    if not report.decided:
        is_bound = report.outcome == "at least" and report.group.order > 1
        at_least = f" It is blind at least to {BLIND_TO[report.group.name]}." if is_bound else ""
        return f"The audit could not decide which reorderings this model sees.{at_least}"
    if report.group.order == 1:
        return "Sees every reordering that was tried" + (
            f", among the first {up_to} elements of a row." if up_to else "."
        )
    what = BLIND_TO[report.group.name] + (f", as far as length {up_to}" if up_to else "")
    if report.kind == "equivariant":
        what += ": reordering a row only reorders its outputs"
    cause = {
        True: f"The architecture is blind to {what}.",
        False: f"These weights ignore {what}. Other weights of this architecture need not.",
        None: f"These weights ignore {what}. Whether the architecture does could not be told.",
    }[architectural]
    if limit is None:
        return cause
    if not limit.informative:
        return f"{cause} The ceiling is loose, since few test rows are reorderings that it confuses."
    if limit.accuracy == 1:
        return f"{cause} That rules out no accuracy on this test set."
    if limit.accuracy == limit.seeing_all:
        return f"{cause} That costs nothing here: identical test rows with different labels set the ceiling."
    capped = f"{cause} That caps accuracy at {limit.accuracy:.3f}"
    if not architectural:
        return f"{capped}."
    if score < limit.accuracy - _NEAR_CEILING:
        return f"{capped}: more training may reach that, and cannot pass it."
    return f"{capped}, so no training can help."
