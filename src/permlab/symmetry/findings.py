"""What an audit found."""

from dataclasses import dataclass, fields
from typing import Any

from permlab.symmetry.faults import FAULTS
from permlab.symmetry.groups import Group, short_number

_MEANINGS = {
    "all": "it cannot tell any order from any other",
    "trivial": "it sees every reordering that was tried",
    "reversal": "it cannot tell a row from its reversal",
    "cyclic": "it cannot tell a row from its rotations",
    "dihedral": "it cannot tell a row from its rotations and their reversals",
    "blocks": "it cannot see reorderings within fixed sets of positions",
    "other": "it is blind to some reorderings that have no common name",
}


@dataclass(frozen=True, kw_only=True)
class AuditReport:
    """The result of `permlab.audit`. Print it for a summary. Residuals are shares of the largest output."""

    kind: str  # "equivariant" or "invariant"
    group: Group  # the permutations that the model cannot tell apart
    decided: bool  # false if noise or outputs that are not finite leave the group in doubt
    exhaustive: bool  # whether every permutation was tried
    counterexample: list[int] | None  # the model sees `inputs[:, counterexample]`
    broken_at: str | None  # the first submodule that sees order
    faults: list[str]
    residual: float  # the largest change within the group; if that is trivial, the smallest change seen
    residuals: dict[str, float]  # the largest change for a "swap", the "reversal", a "rotation" and "shuffles"
    noise_floor: float
    forward_passes: int
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data for JSON."""
        group = {
            "name": self.group.name,
            "length": self.group.length,
            "order": self.group.order,
            "blocks": [list(block) for block in self.group.blocks if len(block) > 1],
            "generators": [list(generator) for generator in self.group.generators],
        }
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"group": group}

    def __str__(self) -> str:
        group = self.group
        found = f"{group.name} ({short_number(group.order)} at length {group.length}): {_MEANINGS[group.name]}"
        blocks = "; ".join(short_list(block) for block in group.blocks if 1 < len(block) < group.length)
        residuals = ", ".join(f"{name} {value:.1e}" for name, value in self.residuals.items())
        searched = (
            "exhaustive, every permutation was tried"
            if self.exhaustive
            else ("not exhaustive: swaps, reversals, rotations and random permutations were tried")
        )
        lines = {
            "Compared as": self.kind,
            "Group": found if group.known else "undecided",
            "Blocks": blocks,
            "Residuals": f"{residuals}; noise floor {self.noise_floor:.1e}",
            "It sees": self.counterexample and short_list(self.counterexample),
            "First seen at": self.broken_at,
            "Faults": "; ".join(f"{name}: {FAULTS[name]}" for name in self.faults) or "none found",
            "Search": searched,
        }
        closing = "This is evidence from the inputs that were tried, not a proof for all inputs."
        return "\n".join([*(f"{name:<14}{text}" for name, text in lines.items() if text), *self.notes, closing])


def short_list(values: Any) -> str:
    shown = ", ".join(map(str, values[:32]))
    return f"[{shown}, ... {len(values) - 32} more]" if len(values) > 32 else f"[{shown}]"
