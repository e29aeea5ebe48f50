"""The results in a few sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from permlab.report.cells import Cell, Run, group_by, number, varying
from permlab.report.results import Results, by_task

_TIE = 0.01  # accuracies this close are reported together
_NEAR_CHANCE = 0.03


def _listed(cells: list[Cell], names: list[str]) -> str:
    labels = [cell.label(names or ["model", "pe", "mask", "pool"]) for cell in cells]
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
    yield from _about_length(cells, names)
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
                f"{number(limit)}; the architecture was not shown to be blind."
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


def _about_length(cells: list[Cell], names: list[str]) -> Iterator[str]:
    longest = max((length for cell in cells for length in cell.further_lengths), default=None)
    scores = [(spread, cell) for cell in cells if (spread := cell.spread(f"{cell.metric}@{longest}"))]
    if scores:
        spread, cell = max(scores, key=lambda pair: pair[1].sign * pair[0].mean)
        which = f"the best {cell.metric_name} is {spread} ({_listed([cell], names)})"
        yield f"At length {longest}, {which if len(cells) > 1 else f'it is {spread}'}."


def findings(cells: list[Cell]) -> list[str]:
    """One paragraph for each test set, since scores on different rows cannot be ranked."""
    paragraphs = []
    for title, task in by_task(cells).items():
        names = [name for name in varying(task) if name.startswith("task.") or name in ("data.seed", "data.test_rows")]
        for group in group_by(task, names):
            versions = {cell.runs[0].data_version: None for cell in group}
            for number_of, version in enumerate(versions, 1):
                where = " ".join(
                    filter(None, [title, group[0].label(names), f"(version {number_of})" * (len(versions) > 1)])
                )
                paragraphs.append(
                    " ".join(_about_task(where, [cell for cell in group if cell.runs[0].data_version == version]))
                )
    return paragraphs


def warnings(results: Results, cells: list[Cell]) -> list[str]:
    """What a reader should know before trusting the numbers."""
    found = []
    for fault in sorted({fault for cell in cells for run in cell.runs for fault in run.symmetry.faults or []}):
        faulty = [cell for cell in cells if any(fault in (run.symmetry.faults or []) for run in cell.runs)]
        found.append(f"The audit found the fault {fault} in: {_listed(faulty, varying(cells))}.")
    versions = defaultdict(set)
    for fingerprint in (cell.runs[0].result.plan.fingerprint for cell in cells):
        for name, version in (fingerprint.plugins | fingerprint.data | {"permlab's code": fingerprint.package}).items():
            versions[name].add(str(version))
    found += [
        f"These runs come from different versions of {PurePath(name).name}: compare them with care."
        for name, digests in versions.items()
        if len(digests) > 1
    ]
    found += _mixed_conditions([run for cell in cells for run in cell.runs])
    if results.missing:
        found.append(f"Runs with no result yet: {len(results.missing)}.")
    return found + results.damaged


def _mixed_conditions(runs: list[Run]) -> Iterator[str]:
    """Such runs are reused and averaged, though their last digits may differ."""
    for library in ("torch", "lightning"):
        if len(used := Counter(run.result.versions[library] for run in runs if library in run.result.versions)) > 1:
            counts = ", ".join(f"{count} from {version}" for version, count in sorted(used.items()))
            yield f"These runs come from different versions of {library} ({counts}), yet are averaged."
    if len(devices := {str(run.result.training.device) for run in runs if run.result.training.device}) > 1:
        yield f"These runs were trained on different kinds of device: {' and '.join(sorted(devices))}."
