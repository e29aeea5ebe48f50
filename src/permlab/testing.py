"""Assertions about order, for your own tests. Each takes the options of `permlab.audit`, and returns its report."""

from typing import Any

from permlab.symmetry.audit.auditing import audit
from permlab.symmetry.audit.report import SEEN_TOO_SELDOM, AuditReport, short_list
from permlab.symmetry.groups import exchange

__all__ = ["assert_equivariant", "assert_invariant", "assert_order_sensitive"]


def assert_invariant(model: Any, example: Any, *, seed: int = 0, **options: Any) -> AuditReport:
    """Fail unless reordering the inputs leaves the outputs as they are.

    Args:
        model: The model, as for `permlab.audit`.
        example: Its input, as for `permlab.audit`.
        seed: The seed of the audit.
        **options: Further keywords of `permlab.audit`.

    Returns:
        The audit's report.

    Example:
        >>> report = permlab.testing.assert_invariant(lambda x: x.amax(1), torch.randn(2, 5, 3))
    """
    __tracebackhide__ = True
    return _assert_blind(audit(model, example, kind="invariant", seed=seed, **options))


def assert_equivariant(model: Any, example: Any, *, seed: int = 0, **options: Any) -> AuditReport:
    """Fail unless reordering the inputs only reorders the outputs.

    Args:
        model: The model, as for `permlab.audit`.
        example: Its input, as for `permlab.audit`.
        seed: The seed of the audit.
        **options: Further keywords of `permlab.audit`.

    Returns:
        The audit's report.

    Example:
        >>> report = permlab.testing.assert_equivariant(torch.nn.Linear(3, 3), torch.randn(2, 5, 3))
    """
    __tracebackhide__ = True
    return _assert_blind(audit(model, example, kind="equivariant", seed=seed, **options))


def assert_order_sensitive(
    model: Any, example: Any, *, strict: bool = False, seed: int = 0, **options: Any
) -> AuditReport:
    """Fail unless the model sees some reordering, or with `strict`, every one that is tried.

    Args:
        model: The model, as for `permlab.audit`.
        example: Its input, as for `permlab.audit`.
        strict: Whether the model must see every reordering that is tried.
        seed: The seed of the audit.
        **options: Further keywords of `permlab.audit`.

    Returns:
        The audit's report.

    Example:
        >>> report = permlab.testing.assert_order_sensitive(lambda x: x[:, 0], torch.randn(2, 5, 3))
    """
    __tracebackhide__ = True
    report = audit(model, example, seed=seed, **options)
    group = report.group
    is_searched = report.outcome in ("decided", "at least") and SEEN_TOO_SELDOM not in report.untried
    if group.order > 1 and (strict or report.counterexample is None) and is_searched:
        block = max(group.blocks, key=len)
        unseen = group.generators[0] if group.generators else exchange(group.length, block[:1], block[-1:])
        raise AssertionError(f"The model does not see the permutation {short_list(unseen)}.\n{report}")
    if not report.sees_order:
        raise AssertionError(f"The audit could not show that the model sees order.\n{report}")
    if strict and not is_searched:
        raise AssertionError(f"The audit could not show that the model sees every reordering.\n{report}")
    return report


def _assert_blind(report: AuditReport) -> AuditReport:
    __tracebackhide__ = True
    if report.counterexample is not None:
        raise AssertionError(
            f"The model is not {report.kind}: it sees the permutation {short_list(report.counterexample)}.\n{report}"
        )
    # A leak across the batch suggests that the model attends over another axis than the one that was reordered.
    if not report.decided or report.group.name != "all" or "batch_leak" in report.faults:
        raise AssertionError(f"The audit could not show that the model is {report.kind}.\n{report}")
    return report
