"""What an audit found."""

from dataclasses import dataclass, field, fields
from typing import Any

from permlab.symmetry.audit.faults import FAULTS
from permlab.symmetry.groups import Group, short_number

_BLIND_TO = {
    "all": "cannot tell any order from any other",
    "reversal": "cannot tell a row from its reversal",
    "cyclic": "cannot tell a row from its rotations",
    "dihedral": "cannot tell a row from its rotations and their reversals",
    "blocks": "ignores the order within some blocks of positions",
    "other": "is blind to some reorderings",
}


@dataclass(frozen=True, kw_only=True)
class AuditReport:
    """The result of `permlab.audit`. Print it for a summary. Residuals are shares of the largest output.

    Example:
        >>> report = permlab.audit(lambda x: x.sum(1), torch.randn(2, 5))
        >>> report.group.name, report.decided, report.sees_order
        ('all', True, False)
    """

    kind: str  # "equivariant" or "invariant"
    group: Group  # the permutations that the model cannot tell apart
    outcome: str = "cut short"  # or "decided", "at least", "unread", "noisy" or "not finite"
    decided: bool = False  # whether it was shown that there is no larger group
    exhaustive: bool = False  # whether every permutation was tried
    counterexample: list[int] | None = None  # the model sees `inputs[:, counterexample]`
    broken_at: str | None = None  # the first submodule that sees order
    faults: list[str] = field(default_factory=list)
    residual: float = 0.0  # the largest change within the group; if that is trivial, the smallest change seen
    residuals: dict[str, float] = field(default_factory=dict)  # for a "swap", "reversal", "rotation" and "shuffles"
    noise_floor: float = 0.0
    forward_passes: int
    notes: list[str]
    moved: str = ""  # what was reordered
    kept: str = ""  # what stayed in place
    positions: list[int] = field(default_factory=list)  # those that the group's 0, 1, 2 ... stand for
    sees_order: bool | None = None  # this can be known where the group is not
    tried: int = 0  # different reorderings
    untried: list[str] = field(default_factory=list)
    wins: list[dict[str, float]] = field(default_factory=list)  # for rows of items: each answer's share of `orders`
    orders: int = 0

    @property
    def sentence(self) -> str:
        """The finding, in one sentence."""
        if self.group.known and self.group.order > 1:
            finding = ("sees order, but " if self.sees_order else "") + _BLIND_TO[self.group.name]
            finding += "" if self.decided else ", as far as the audit got"
        elif self.sees_order:
            finding = "sees every reordering that was tried" if self.group.known else "sees order"
        else:
            return "The audit could not tell whether the model sees order."
        return f"The model {finding}" + (f", and has a likely fault: {FAULTS[self.faults[0]]}." if self.faults else ".")

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data for JSON."""
        group = {
            "name": self.group.name,
            "length": self.group.length,
            "order": self.group.order,
            "blocks": [list(block) for block in self.group.blocks if len(block) > 1],
            "generators": [list(generator) for generator in self.group.generators],
        }
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"group": group}

    def __str__(self) -> str:
        group, positions = self.group, self.positions or range(self.group.length)
        blocks = [[positions[at] for at in block] for block in group.blocks if 1 < len(block) < group.length]
        residuals = ", ".join(f"{name} {value:.1e}" for name, value in self.residuals.items())
        lines = [
            ("Reordered", self.moved + (self.kept and f". Kept in place: {self.kept}")),
            ("Compared as", self.kind),
            ("Group", self._found()),
            ("Blocks", "; ".join(map(short_list, blocks))),
            *(("Wins", self._shares(shares)) for shares in self.wins),
            ("Residuals", residuals and f"{residuals}; noise floor {self.noise_floor:.1e}"),
            ("It sees", self.counterexample and short_list(self.counterexample)),
            ("First seen at", self.broken_at),
            ("Faults", "; ".join(f"{name}: {FAULTS[name]}" for name in self.faults) or "none found"),
            (
                "Search",
                f"{self.tried:,} reorderings were tried" + (", which is all of them" if self.exhaustive else ""),
            ),
            ("Untried", "; ".join(self.untried)),
        ]
        closing = "This is evidence from the inputs that were tried, not a proof for all inputs."
        table = [f"{name:<14}{text}" for name, text in lines if text]
        return "\n".join([self.sentence, "", *table, *self.notes, closing])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _found(self) -> str:
        group = self.group
        if not group.known:
            return "undecided"
        found = f"{group.name} ({short_number(group.order)} at length {group.length})"
        return {"at least": f"at least {found}", "cut short": f"{found}, so far"}.get(self.outcome, found)

    def _shares(self, shares: dict[str, float]) -> str:
        listed = ", ".join(f"{answer[:40]!r} {share:.0%}" for answer, share in shares.items())
        return f"{listed} of {self.orders} orders"


def short_list(values: Any) -> str:
    shown = ", ".join(map(str, values[:32]))
    return f"[{shown}, ... {len(values) - 32} more]" if len(values) > 32 else f"[{shown}]"
