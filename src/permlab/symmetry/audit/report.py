"""The result of an audit, and how it is printed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from permlab.phrases import counted
from permlab.symmetry.groups import Group, short_number

# In `untried`, if some reorderings changed nothing but did not form a group. The report then gives the trivial group.
SEEN_TOO_SELDOM = "more rows, since the model sees order too rarely on these to find its group"

_BLIND_TO = {
    "all": "cannot tell any order from any other",
    "reversal": "cannot tell a row from its reversal",
    "cyclic": "cannot tell a row from its rotations",
    "dihedral": "cannot tell a row from its rotations and their reversals",
    "blocks": "ignores the order within some blocks of positions",
    "other": "is blind to some reorderings",
}
_FAULTS = {
    "batch_leak": "rows of a batch affect each other, as with a forgotten batch_first",
    "padding_leak": "a padded row's output differs from that of the same row alone",
    "train_eval_mismatch": "training and evaluation mode disagree although dropout is off",
    "not_finite": "some outputs are NaN or infinite",
}
_MAX_LISTED = 32


@dataclass(frozen=True, kw_only=True)
class AuditReport:
    """The result of `permlab.audit`. Print it for a summary.

    A residual is how much a reordering changed the outputs, as a share of the largest output.

    Attributes:
        kind: Whether the outputs were compared as "invariant" or "equivariant".
        group: The permutations that do not change the outputs.
        outcome: How much was shown: "decided", "at least", "cut short", "unread", "noisy" or "not finite".
        decided: Whether a larger group was ruled out.
        exhaustive: Whether every permutation was tried.
        counterexample: A permutation that the model sees, as an index for `inputs[:, counterexample]`.
        broken_at: The name of the first submodule that sees order.
        faults: Likely mistakes in the model: "batch_leak", "padding_leak", "train_eval_mismatch" or "not_finite".
        residual: The largest residual within the group. For the trivial group, it is the smallest that was seen.
        residuals: The residuals of a "swap", the "reversal", a "rotation" and some "shuffles".
        noise_floor: The residual that rounding alone causes.
        forward_passes: How often the model was called.
        notes: What the audit assumed, and what it could not check.
        moved: What was reordered, in words.
        kept: What stayed in place, in words.
        positions: The positions of the row that were reordered. The group's position k is `positions[k]`.
        sees_order: Whether any reordering changes the outputs, or None if the audit could not tell.
        tried: How many different reorderings were tried.
        untried: What the audit did not get to, in words.
        wins: For each of the first rows of items, the share of its orders in which each answer was given.
        orders: The number of orders of each row that `wins` is based on.

    Example:
        >>> report = permlab.audit(lambda x: x.sum(1), torch.randn(2, 5))
        >>> report.group.name, report.decided, report.sees_order
        ('all', True, False)
    """

    kind: str
    group: Group
    outcome: str = "cut short"
    decided: bool = False
    exhaustive: bool = False
    counterexample: list[int] | None = None
    broken_at: str | None = None
    faults: list[str] = field(default_factory=list)
    residual: float = 0.0
    residuals: dict[str, float] = field(default_factory=dict)
    noise_floor: float = 0.0
    forward_passes: int
    notes: list[str]
    moved: str = ""
    kept: str = ""
    positions: list[int] = field(default_factory=list)
    sees_order: bool | None = None
    tried: int = 0
    untried: list[str] = field(default_factory=list)
    wins: list[dict[str, float]] = field(default_factory=list)
    orders: int = 0

    @property
    def sentence(self) -> str:
        """The finding, in one sentence."""
        group = self.group
        if group.order > 1:
            finding = _BLIND_TO[group.name]
            if self.sees_order:
                finding = f"sees order, but {finding}"
            if not self.decided:
                finding += ", as far as the audit got"
        elif self.sees_order:
            sees_all = group.known and SEEN_TOO_SELDOM not in self.untried
            finding = "sees every reordering that was tried" if sees_all else "sees order"
        else:
            return "The audit could not tell whether the model sees order."
        if self.faults:
            finding += f", and has a likely fault: {_FAULTS[self.faults[0]]}"
        return f"The model {finding}."

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain data for JSON."""
        group = self.group
        as_data = {
            "name": group.name,
            "length": group.length,
            "order": group.order,
            "blocks": [list(block) for block in group.blocks if len(block) > 1],
            "generators": list(map(list, group.generators)),
        }
        return dict(vars(self), group=as_data)

    def __str__(self) -> str:
        group = self.group
        name = "undecided"
        if group.known:
            name = f"{group.name} ({short_number(group.order)} at length {group.length})"
            name = {"at least": f"at least {name}", "cut short": f"{name}, so far"}.get(self.outcome, name)
        positions = self.positions or range(group.length)
        blocks = [[positions[at] for at in block] for block in group.blocks if 1 < len(block) < group.length]
        wins = [", ".join(f"{answer[:40]!r} {share:.0%}" for answer, share in row.items()) for row in self.wins]
        residuals = ", ".join(f"{move} {residual:.1e}" for move, residual in self.residuals.items())
        tried = counted(self.tried, "reordering") + (", which is all of them" if self.exhaustive else "")
        table = [
            ("Reordered", self.moved + (self.kept and f". Kept in place: {self.kept}")),
            ("Compared as", self.kind),
            ("Group", name),
            ("Blocks", "; ".join(map(short_list, blocks))),
            *(("Wins", f"{shares} of {self.orders} orders") for shares in wins),
            ("Residuals", residuals and f"{residuals}; noise floor {self.noise_floor:.1e}"),
            ("Counterexample", self.counterexample and short_list(self.counterexample)),
            ("First seen in", self.broken_at),
            *(("Fault", f"{fault}: {_FAULTS[fault]}") for fault in self.faults),
            ("Tried", self.tried and tried),
            ("Untried", "; ".join(self.untried)),
        ]
        lines = [f"{label:<16}{text}" for label, text in table if text]
        caveat = "This is evidence from the inputs that were tried, not a proof for all inputs."
        return "\n".join([self.sentence, "", *lines, *self.notes, caveat])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def short_list(values: Sequence[int]) -> str:
    """Format a list, and leave out the end of a long one."""
    shown = ", ".join(map(str, values[:_MAX_LISTED]))
    left_out = len(values) - _MAX_LISTED
    return f"[{shown}, ... {left_out} more]" if left_out > 0 else f"[{shown}]"
