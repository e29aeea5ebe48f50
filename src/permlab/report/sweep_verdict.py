"""Does order matter here? Among all that was tested on the same rows, the best blind against the best aware."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from permlab.errors import PermlabError
from permlab.phrases import those_that_apply
from permlab.report.cells import Cell, varying
from permlab.report.results import by_test_set
from permlab.report.run_sides import merit_of, side_of
from permlab.runs.result import Symmetry
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import BALANCED_ACCURACY, LOG_LOSS, NDCG, Scorer, scorer_for
from permlab.verdict.comparison import Comparison
from permlab.verdict.rule import Look, Side, objection_to
from permlab.verdict.stored_panel import StoredPanel

_NONE_BLIND = "There is no verdict, since no model was blind to all order: use experiment=order_matters."
_NO_SIDE = (
    "Some models are left out of the verdict, since their audit did not reach far enough to say if they are blind."
)
_READS_TIMES = "Models that read times are left out of the verdict, since what they gain may be timing and not order."
_LONG_ENOUGH = 1024  # no audit of a run goes further
_WEAK = (
    "The blind side was weak: it had no quick learners, and a blind model's failures count as gain. "
    "Check this with permlab ask."
)


class _NoVerdictError(Exception):
    """Its message tells the reader why."""


def comparisons(cells: list[Cell]) -> tuple[list[dict[str, Any]], list[str]]:
    """One for each set of test rows, of the cells that trained until validation stopped improving.

    The texts say why some have none.
    """
    alike, found, warnings = defaultdict(list), [], []
    for cell in cells:
        if not cell.settings.get("trainer.patience") or cell.objective.symmetry != "invariant":
            continue
        if cell.settings.get("positions._coordinates_"):
            warnings.append(_READS_TIMES)
        elif _has_a_side(cell):
            alike[cell.runs[0].result.panel].append(cell)
        elif cell.is_audited:
            warnings.append(_NO_SIDE)
    titles = {cell.runs[0].folder: title for title, group in by_test_set(cells).items() for cell in group}
    for rivals in alike.values():
        try:
            if comparison := _compare(rivals):
                found.append(comparison | {"task": titles[rivals[0].runs[0].folder]})
        except _NoVerdictError as reason:
            warnings.append(str(reason))
        except PermlabError as error:
            warnings.append(f"There is no verdict, since a file of scores is damaged. {error}")
    return found, warnings


def _compare(rivals: list[Cell]) -> dict[str, Any] | None:
    if unscored := [run for cell in rivals for run in cell.runs if run.validation_merit[0] == -math.inf]:
        raise _NoVerdictError(f"There is no verdict, since {unscored[0].folder.name} has no validation score.")
    first = rivals[0].runs[0]
    stored = StoredPanel.path(first.folder.parent, first.result)
    panel = StoredPanel.read(stored) if stored.exists() else None
    if panel and "objection" in panel.details:
        raise _NoVerdictError(panel.details["objection"])
    metric, quick = first.result.plan.verdict_metric, panel.sides if panel else {}
    scorer = scorer_for(metric or rivals[0].objective.metric, rivals[0].objective.has_classes)
    if not panel and len(cells := _best_cells(rivals, scorer)) < 2:
        if len(rivals) > 1 and "blind" not in cells:
            raise _NoVerdictError(_NONE_BLIND)
        return None
    groups, targets = first.on_disk.test_rows["group"], first.on_disk.test_rows.get("target")
    if objection := objection_to(groups, scorer, targets):
        raise _NoVerdictError(objection)
    main, cells = _look(rivals, PairedTest(scorer, groups, None if targets is None else scorer.weights(targets)), quick)
    information, balanced, competing = None, None, list(cells.values())
    if scorer.has_classes and scorer != NDCG and targets is not None:
        information, by_bits = _look(rivals, PairedTest(LOG_LOSS, groups), _with_prefix("bits_", quick))
        competing += by_bits.values()
    if panel and "weights" in panel.details:
        evenly = PairedTest(BALANCED_ACCURACY, groups, np.array(panel.details.pop("weights")))
        balanced = Look(evenly, **_with_prefix("balanced_", quick))
    runs = [run for cell in competing for run in cell.runs]
    converged = all(run.result.training.converged for cell in rivals for run in cell.runs)
    seeds = sorted({run.choices["seed"] for run in runs or [run for cell in rivals for run in cell.runs]})
    remarks = {
        _WEAK: not panel,
        **dict.fromkeys(panel.details.pop("remarks", []) if panel else [], True),
        "Some runs reached trainer.max_steps while validation was still improving: raise it before you rely "
        "on this.": not converged,
        "There is only one seed, so the interval leaves out how much training varies.": runs and len(seeds) == 1,
    }
    comparison = Comparison(
        main=main,
        chance=(rivals[0].chance or 0) if targets is None or not metric else scorer.chance(targets),
        information=information,
        is_metric_named=metric is not None,
        balanced=balanced,
        remarks=those_that_apply(remarks),
    )
    found: dict[str, Any] = {
        **comparison.to_json(),
        "where": None,
        "patterns": None,
        **(panel.details if panel else {}),
    }
    if found["verdict"] != "helps":
        found |= {"where": [], "patterns": [], "loss_by_place": [], "pattern_rows": []}
    for side, cell in cells.items():
        found[side]["runs"] = [run.folder.name for run in cell.runs]
    every_run = [run.folder.name for cell in rivals for run in cell.runs]
    candidates = sum(not _is_blind(cell) for cell in rivals)
    return found | {"seeds": seeds, "converged": converged, "candidates": candidates, "runs": every_run}


def _with_prefix(prefix: str, sides: dict[str, Side]) -> dict[str, Side]:
    return {name.removeprefix(prefix): side for name, side in sides.items() if name.startswith(prefix)}


def _look(rivals: list[Cell], trial: PairedTest, quick: dict[str, Side]) -> tuple[Look, dict[str, Cell]]:
    """Each side's best, of the `quick` learners or the rivals, and the cells that got in."""
    cells, names = _best_cells(rivals, trial.scorer), varying(rivals) or ["model", "pe"]
    sides = {side: side_of(cell, cell.label(names), trial.scorer) for side, cell in cells.items()}
    kept = _those_that_beat(quick, sides, rivals[0]) if quick else sides
    sides = quick | {side: sides[side] for side in kept}
    return Look(trial, sides["blind"], sides["aware"], sides.get("rival")), {side: cells[side] for side in kept}


def _best_cells(rivals: list[Cell], scorer: Scorer) -> dict[str, Cell]:
    """The best blind cell and the best aware one on validation, with the seeds that they share."""
    on_validation = partial(merit_of, scorer=scorer)
    blind = max(filter(_is_blind, rivals), key=on_validation, default=None)
    others = [cell for cell in rivals if not _is_blind(cell) and (not blind or _seeds(cell) & _seeds(blind))]
    aware = max(others, key=on_validation, default=None)
    cells = {side: cell for side, cell in (("blind", blind), ("aware", aware)) if cell}
    shared = set.intersection(*map(_seeds, cells.values()))
    return {side: Cell([run for run in cell.runs if run.choices["seed"] in shared]) for side, cell in cells.items()}


def _those_that_beat(quick: dict[str, Side], sides: dict[str, Side], cell: Cell) -> list[str]:
    """A model's weights were chosen on the validation rows, which may be few, so there it must be clearly better.

    If that lets an aware model in, a blind one need only be better, or the margin itself would count as gain.
    """
    unit = 1 if cell.objective.has_classes else abs(quick["blind"].merit)
    margin, kept = unit / cell.runs[0].result.data["validation_rows"] ** 0.5, list[str]()
    for side in ("aware", "blind"):
        if side in sides and sides[side].merit > quick[side].merit + (0 if kept else margin):
            kept.append(side)
    return kept


def _has_a_side(cell: Cell) -> bool:
    """Whether it is known to be blind, or known not to be."""

    def is_open(symmetry: Symmetry) -> bool:
        is_short = (symmetry.only_up_to or _LONG_ENOUGH) < _LONG_ENOUGH and not symmetry.fails_at
        was_cut = symmetry.stopped_early and not symmetry.decided
        return was_cut or (
            symmetry.group == "all" and (is_short or (symmetry.stopped_early and not symmetry.architectural))
        )

    # Without audits a twin takes no side either, or the blind side would have models and the aware one none.
    return cell.is_audited and (bool(cell.settings.get("twin")) or not any(is_open(run.symmetry) for run in cell.runs))


def _is_blind(cell: Cell) -> bool:
    is_shown = set(cell.groups) == {"all"} and not any(run.symmetry.fails_at for run in cell.runs)
    return bool(cell.settings.get("twin")) or (is_shown and cell.all_have("architectural"))


def _seeds(cell: Cell) -> set[int]:
    return {run.choices["seed"] for run in cell.runs}
