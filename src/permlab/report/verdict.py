"""Does order matter here? The order-blind model against the best order-aware one."""

import statistics
import zipfile
from collections import defaultdict
from typing import Any

import numpy as np

from permlab.errors import describe
from permlab.report.bootstrap import Interval, paired_interval
from permlab.report.cells import Cell, Run, group_by, number, varying
from permlab.runs.folder import RunFolder

_WAYS_TO_SEE_ORDER = ("pe", "positions", "mask")


def comparisons(cells: list[Cell], warnings: list[str]) -> list[dict[str, Any]]:
    """One for each set of cells that trained until validation stopped improving and differ only in seeing order."""
    patient = [cell for cell in cells if cell.settings.get("trainer.patience")]
    shared = {name for cell in patient for name in cell.settings if name.partition(".")[0] not in _WAYS_TO_SEE_ORDER}
    found: list[dict[str, Any]] = []
    for alike in group_by(patient, sorted(shared - {"version"})):
        versions = defaultdict(list)  # runs on an older file or with older code are a comparison of their own
        for cell in alike:
            versions[cell.runs[0].data_version, cell.runs[0].result.plan.fingerprint.package].append(cell)
        found += filter(None, (_comparison(rivals, warnings) for rivals in versions.values() if len(rivals) > 1))
    return found


def _comparison(rivals: list[Cell], warnings: list[str]) -> dict[str, Any] | None:
    blind = next(filter(_is_blind, rivals), None)
    if blind is None:
        warnings.append(
            "There is no verdict, since the audit found no model that is blind to all order. "
            "It takes finished runs with pe=none, mask=none and a pooling such as mean."
        )
        return None
    aware = [cell for cell in rivals if not _is_blind(cell) and _seeds(cell) & _seeds(blind)]
    try:
        return _compare(blind, max(aware, key=_validation_score), varying(rivals), len(aware)) if aware else None
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        warnings.append(
            f"There is no verdict, since a run's result.json or test_rows.npz is damaged ({describe(error)})."
        )
        return None


def _is_blind(cell: Cell) -> bool:
    return set(cell.groups) == {"all"} and cell.all_have("architectural")


def _seeds(cell: Cell) -> set[int]:
    return {run.choices["seed"] for run in cell.runs}


def _validation_score(cell: Cell) -> tuple[float, float]:
    def mean(name: str) -> float:
        return statistics.fmean(run.result.training.validation[name] for run in cell.runs)

    return cell.sign * mean(cell.metric.replace("test/", "val/")), -mean("val/loss")


def _rows(runs: list[Run], name: str) -> np.ndarray:
    columns = []
    for run in runs:
        with np.load(RunFolder(run.folder).test_rows) as file:
            columns.append(file[name].astype(np.float64))
    return np.stack(columns)


def _compare(blind: Cell, aware: Cell, names: list[str], candidates: int) -> dict[str, Any]:
    seeds = _seeds(blind) & _seeds(aware)
    blind, aware = (Cell([run for run in cell.runs if run.choices["seed"] in seeds]) for cell in (blind, aware))
    scores, groups = _rows(aware.runs, "score"), _rows(aware.runs[:1], "group")[0]
    gain = paired_interval(aware.sign * (scores - _rows(blind.runs, "score")), groups)
    # A PE also tells a model the row's length, so a gain counts only if shuffling the rows costs the model.
    from_order = paired_interval(aware.sign * (scores - _rows(aware.runs, "shuffled")), groups)
    verdict = "helps" if gain.sign > 0 and from_order.sign > 0 else "hurts" if gain.sign < 0 else "no_gain"
    group_count = len(set(groups))
    converged = all(run.result.training.converged for run in (*blind.runs, *aware.runs))
    caveats = {
        "Some runs reached trainer.max_steps while validation was still improving: raise it before you rely "
        "on this.": not converged,
        "There is only one seed, so the interval leaves out how much training varies.": len(seeds) == 1,
        f"There are only {group_count} independent test groups, so only a large effect could show.": group_count < 30,
        f"Classes are skewed: balanced accuracy is {aware.spread('test/balanced_accuracy')} with order and "
        f"{blind.spread('test/balanced_accuracy')} without.": aware.skewed,
        "Neither model beat the best constant answer, so this says little about the data.": all(
            cell.sign * (cell.score.mean - (cell.chance or 0)) <= 0 for cell in (blind, aware)
        ),
    }
    return {
        "verdict": verdict,
        "sentence": _sentence(verdict, gain, blind, aware, aware.label(names), group_count),
        "caveats": [text for text, applies in caveats.items() if applies],
        "metric": aware.metric,
        "gain": gain.mean,
        "interval": [gain.low, gain.high],
        "loss_on_shuffled_rows": {"mean": from_order.mean, "interval": [from_order.low, from_order.high]},
        "chance": blind.chance,
        "seeds": sorted(seeds),
        "test_groups": group_count,
        "converged": converged,
        "candidates": candidates,
        **{
            side: {"label": cell.label(names), "score": cell.score.mean, "runs": [run.folder.name for run in cell.runs]}
            for side, cell in (("blind", blind), ("aware", aware))
        },
    }


def _sentence(verdict: str, gain: Interval, blind: Cell, aware: Cell, label: str, groups: int) -> str:
    seeds = len(aware.runs)
    mean, low, high = (("+" if value >= 0 else "") + number(value, like=aware.score.mean) for value in gain[:3])
    facts = (
        f"test {aware.metric_name} is {number(aware.score.mean)} for {label}, the best order-aware model on "
        "validation, "
        f"and {number(blind.score.mean)} for the order-blind one, a gain of {mean} (95% interval {low} to {high} over "
        f"{groups:,} test groups and {seeds} seed{'s' * (seeds > 1)})"
    )
    if verdict == "helps":
        return f"Order helps: {facts}."
    if verdict == "hurts":
        return f"Seeing order hurts these models: {facts}."
    if gain.sign > 0:
        return (
            f"No gain from order was shown: {facts}, but shuffling the test rows does not clearly cost that model, so "
            "its gain may come from something else, such as length."
        )
    return f"No gain from order was shown: {facts}, which does not prove that order is irrelevant."
