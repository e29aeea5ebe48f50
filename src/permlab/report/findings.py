"""The results in a few sentences."""

from collections.abc import Iterator

from permlab.report.cells import Cell, number, varying
from permlab.report.results import Results, by_task

_TIE = 0.01  # accuracies this close are reported together
_NEAR_CHANCE = 0.03


def _listed(cells: list[Cell], names: list[str]) -> str:
    labels = [cell.label(names or ["pe", "mask"]) or cell.label(["model"]) for cell in cells]
    return "; ".join(labels[:4]) + (f"; and {len(labels) - 4} more" if len(labels) > 4 else "")


def _about_task(title: str, cells: list[Cell]) -> Iterator[str]:
    names = varying(cells)
    ranked = sorted(cells, key=lambda cell: -cell.sign * cell.score.mean)
    best, worst = ranked[0], ranked[-1]
    tied = [cell for cell in ranked if cell.sign > 0 and best.score.mean - cell.score.mean <= _TIE]
    if len(cells) == 1:
        yield f"On {title}, {best.metric_name} is {best.score}."
    elif len(tied) == len(cells):
        yield (
            f"On {title}, all {len(cells)} cells have an accuracy from {number(worst.score.mean)} to "
            f"{number(best.score.mean)}."
        )
    else:
        near = f", and {len(tied)} of {len(cells)} cells are within {_TIE} of that" if len(tied) > 1 else ""
        yield f"On {title}, the best {best.metric_name} is {best.score} ({_listed([best], names)}){near}."
    capped = [cell for cell in cells if (cell.informative_ceiling or 1) < 1]
    for limit in sorted({cell.ceiling or 0 for cell in capped}):
        those = [cell for cell in capped if cell.ceiling == limit]
        if built := [cell for cell in those if cell.all_have("architectural")]:
            yield (
                f"With {_listed(built, names)}, the architecture is blind to reorderings that change the label, "
                f"so no training can lift accuracy above {number(limit)}."
            )
        if trained := [cell for cell in those if cell not in built]:
            yield (
                f"With {_listed(trained, names)}, the trained weights ignore such reorderings, which caps them at "
                f"{number(limit)}, though other weights need not."
            )
    hiding = [cell for cell in tied if capped and cell not in capped and set(cell.groups) == {"reversal"}]
    if hiding:
        yield f"These score well, yet cannot tell a row from its reversal: {_listed(hiding, names)}."
    stuck = [
        cell
        for cell in cells
        if cell.sign > 0
        and cell.score.mean < (cell.chance or 0) + _NEAR_CHANCE < 1
        and (cell.informative_ceiling == 1 or set(cell.groups) == {"trivial"})
    ]
    if stuck:
        yield f"These stay near chance, and symmetry does not explain it: {_listed(stuck, names)}."


def findings(cells: list[Cell]) -> list[str]:
    """One paragraph for each task."""
    return [" ".join(_about_task(title, group)) for title, group in by_task(cells).items()]


def warnings(results: Results, cells: list[Cell]) -> list[str]:
    """What a reader should know before trusting the numbers."""
    found = []
    for fault in sorted({fault for cell in cells for run in cell.runs for fault in run.symmetry.get("faults") or []}):
        faulty = [cell for cell in cells if any(fault in (run.symmetry.get("faults") or []) for run in cell.runs)]
        found.append(f"The audit found the fault {fault} in: {_listed(faulty, varying(cells))}.")
    if len({str(cell.runs[0].result.get("fingerprint", {}).get("package")) for cell in cells}) > 1:
        found.append("These runs come from different versions of permlab's code, and are not averaged across them.")
    if results.missing:
        found.append(f"Runs with no result yet: {len(results.missing)}.")
    return found + results.damaged
