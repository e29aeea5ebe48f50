"""Auditing a run's trained model, and saying what follows for its score."""

from typing import Any

from torch import Tensor

from permlab.errors import PermlabError
from permlab.nn import Predictor
from permlab.spec import Batch
from permlab.symmetry.auditing import audit, holds_untrained
from permlab.symmetry.ceiling import Ceiling, ceiling
from permlab.symmetry.findings import AuditReport

LONGEST_AUDIT = 128
_BLIND_TO = {
    "all": "order",
    "reversal": "reversal",
    "cyclic": "rotation",
    "dihedral": "rotation and reversal",
    "blocks": "order within some sets of positions",
    "other": "some reorderings",
}


def _example(batches: list[Batch]) -> dict[str, Tensor]:
    """Some of the longest rows, cut to the audited length."""
    batch = max(batches, key=lambda batch: int(batch.valid.sum(1).max()))
    rows = batch.select(batch.valid.sum(1).argsort(descending=True, stable=True)[:32])
    return {"inputs": rows.inputs[:, :LONGEST_AUDIT], "valid": rows.valid[:, :LONGEST_AUDIT]}


def check_symmetry(predictor: Predictor, test: list[Batch], outputs: Tensor) -> tuple[dict[str, Any], float | None]:
    """The `symmetry` and the `ceiling` of result.json."""
    example = _example(test)
    try:
        report = audit(predictor, example, kind="invariant")
        blind = report.decided and report.group.order > 1
        architectural = holds_untrained(predictor, example, report.group) if blind else None
    except PermlabError as error:  # the scores are still worth having
        unknown = dict.fromkeys(("length", "order", "residual", "architectural", "related_share"))
        return {"group": "other", "decided": False, **unknown, "reading": f"The audit could not run. {error}"}, None
    limit = None
    if not predictor.spec.regression:
        rows = [
            row[real] for batch in test for row, real in zip(batch.inputs.numpy(), batch.valid.numpy(), strict=True)
        ]
        limit = ceiling(
            report.group, rows, [label for batch in test for label in batch.target.tolist()], outputs.numpy()
        )
    symmetry = report.to_dict()
    group = symmetry.pop("group")
    return {
        "group": group.pop("name"),
        **group,
        **symmetry,
        "architectural": architectural,
        "related_share": limit and limit.related_share,
        "ceiling_informative": limit and limit.informative,
        "reading": _reading(report, architectural, limit),
    }, limit and limit.accuracy


def _reading(report: AuditReport, architectural: bool | None, limit: Ceiling | None) -> str:
    if not report.decided:
        return "The audit could not decide which reorderings this model sees."
    if report.group.order == 1:
        return "Sees every reordering that was tried."
    what = _BLIND_TO[report.group.name]
    cause = (
        f"The architecture is blind to {what}."
        if architectural
        else (f"These weights ignore {what}; other weights of this architecture need not.")
    )
    if limit is None:
        return cause
    if not limit.informative:
        return f"{cause} The ceiling is uninformative: too few test rows are reorderings of each other."
    if limit.accuracy == 1:
        return f"{cause} That rules out no accuracy on this test set."
    return f"{cause} That caps accuracy at {limit.accuracy:.3f}" + (
        ", so no training can help." if architectural else "."
    )
