"""Does order matter here? Among all that was tested on the same rows, the best blind against the best aware."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from permlab.errors import PermlabError
from permlab.phrases import those_that_apply
from permlab.report.run_sides import merit_of, side_of
from permlab.report.setups import Setup, varying
from permlab.runs.result import Symmetry
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import BALANCED_ACCURACY, BUILT_IN, LOG_LOSS, NDCG, RMSE, Scorer, scorer_for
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


def comparisons(test_sets: dict[str, list[Setup]]) -> tuple[list[dict[str, Any]], list[str]]:
    """One for each set of test rows, of the setups that trained until validation stopped improving.

    The texts say why some have none.
    """
    alike, found, warnings = defaultdict(list), [], []
    titles = {setup: title for title, setups in test_sets.items() for setup in setups}
    for setup in titles:
        if not setup.settings.get("trainer.patience") or setup.objective.symmetry != "invariant":
            continue
        if setup.settings.get("positions._coordinates_"):
            warnings.append(_READS_TIMES)
        elif _has_a_side(setup):
            alike[setup.runs[0].result.panel].append(setup)
        elif setup.is_audited:
            warnings.append(_NO_SIDE)
    for rivals in alike.values():
        try:
            if comparison := _compare(rivals):
                found.append(comparison | {"task": titles[rivals[0]]})
        except _NoVerdictError as reason:
            warnings.append(str(reason))
        except PermlabError as error:
            warnings.append(f"There is no verdict, since a file of scores is damaged. {error}")
    return found, warnings


def _compare(rivals: list[Setup]) -> dict[str, Any] | None:
    own = BUILT_IN[rivals[0].objective.metric]
    if unscored := [run for setup in rivals for run in setup.runs if run.validation_score(own)[0] == -math.inf]:
        raise _NoVerdictError(f"There is no verdict, since {unscored[0].folder.name} has no validation score.")
    first = rivals[0].runs[0]
    stored = StoredPanel.path(first.folder.parent, first.result)
    panel = StoredPanel.read(stored) if stored.exists() else None
    if panel and "objection" in panel.details:
        raise _NoVerdictError(panel.details["objection"])
    metric, quick = first.result.plan.verdict_metric, panel.sides if panel else {}
    scorer = scorer_for(metric or rivals[0].objective.metric, rivals[0].objective.has_classes)
    if not panel and len(setups := _best_setups(rivals, scorer)) < 2:
        if len(rivals) > 1 and "blind" not in setups:
            raise _NoVerdictError(_NONE_BLIND)
        return None
    groups, targets = first.on_disk.test_rows["group"], first.on_disk.test_rows.get("target")
    if objection := objection_to(groups, scorer, targets):
        raise _NoVerdictError(objection)
    main, setups = _look(
        rivals, PairedTest(scorer, groups, None if targets is None else scorer.weights(targets)), quick
    )
    information, balanced, competing = None, None, list(setups.values())
    if scorer.has_classes and scorer != NDCG and targets is not None:
        information, by_bits = _look(rivals, PairedTest(LOG_LOSS, groups), _with_prefix("bits_", quick))
        competing += by_bits.values()
    of_the_mean = None
    if "rmse_blind" in quick and targets is not None:
        of_the_mean, by_rmse = _look(rivals, PairedTest(RMSE, groups), _with_prefix("rmse_", quick))
        competing += by_rmse.values()
    if panel and "weights" in panel.details:
        evenly = PairedTest(BALANCED_ACCURACY, groups, np.array(panel.details.pop("weights")))
        balanced = Look(evenly, **_with_prefix("balanced_", quick))
    runs = [run for setup in competing for run in setup.runs]
    converged = all(run.result.training.converged for setup in rivals for run in setup.runs)
    seeds = sorted({run.seed for run in runs or [run for setup in rivals for run in setup.runs]})
    remarks = {
        _WEAK: not panel,
        **dict.fromkeys(panel.details.pop("remarks", []) if panel else [], True),
        "Some runs reached trainer.max_steps while validation was still improving: raise it before you rely "
        "on this.": not converged,
        "There is only one seed, so the interval leaves out how much training varies.": runs and len(seeds) == 1,
    }
    details = panel.details if panel else {}
    details.pop("has_own_learners", None)
    comparison = Comparison(
        main=main,
        chance=(first.result.chance or 0) if targets is None or not metric else scorer.chance(targets),
        examples=first.result.data.get("rows") or len(groups),
        information=information,
        entropy=LOG_LOSS.chance(targets) if information and targets is not None else 0.0,
        of_the_mean=of_the_mean,
        only_tells_the_date=details.pop("only_tells_the_date", False),
        last_value_is_enough=details.pop("last_value_is_enough", False) and not setups,
        is_metric_named=metric is not None,
        balanced=balanced,
        remarks=those_that_apply(remarks),
    )
    found: dict[str, Any] = {
        **comparison.to_json(),
        "where": None,
        "patterns": None,
        **details,
    }
    if found["verdict"] != "helps" or setups:  # the views are those of the quick learners alone
        found["enough"] = "bag" if found["verdict"] == "no_gain" else None
    if found["verdict"] != "helps":
        found |= {"where": [], "patterns": [], "loss_by_place": [], "pattern_rows": []}
    for side, setup in setups.items():
        found[side]["runs"] = [run.folder.name for run in setup.runs]
    every_run = [run.folder.name for setup in rivals for run in setup.runs]
    candidates = sum(not _is_blind(setup) for setup in rivals)
    return found | {"seeds": seeds, "converged": converged, "candidates": candidates, "runs": every_run}


def _with_prefix(prefix: str, sides: dict[str, Side]) -> dict[str, Side]:
    return {name.removeprefix(prefix): side for name, side in sides.items() if name.startswith(prefix)}


def _look(rivals: list[Setup], trial: PairedTest, quick: dict[str, Side]) -> tuple[Look, dict[str, Setup]]:
    """Each side's best, of the `quick` learners or the rivals, and the setups that got in."""
    setups, names = _best_setups(rivals, trial.scorer), varying(rivals) or ["model", "pe"]
    sides = {side: side_of(setup, setup.label(names), trial.scorer) for side, setup in setups.items()}
    kept = _those_that_beat(quick, sides, rivals[0]) if quick else sides
    sides = quick | {side: sides[side] for side in kept}
    return Look(trial, sides["blind"], sides["aware"], sides.get("rival")), {side: setups[side] for side in kept}


def _best_setups(rivals: list[Setup], scorer: Scorer) -> dict[str, Setup]:
    """The best blind setup and the best aware one on validation, with the seeds that they share."""
    on_validation = partial(merit_of, scorer=scorer)
    blind = max(filter(_is_blind, rivals), key=on_validation, default=None)
    others = [setup for setup in rivals if not _is_blind(setup) and (not blind or _seeds(setup) & _seeds(blind))]
    aware = max(others, key=on_validation, default=None)
    setups = {side: setup for side, setup in (("blind", blind), ("aware", aware)) if setup}
    shared = set.intersection(*map(_seeds, setups.values()))
    return {side: Setup([run for run in setup.runs if run.seed in shared]) for side, setup in setups.items()}


def _those_that_beat(quick: dict[str, Side], sides: dict[str, Side], setup: Setup) -> list[str]:
    """A model's weights were chosen on the validation rows, which may be few, so there it must be clearly better.

    If that lets an aware model in, a blind one need only be better, or the margin itself would count as gain.
    """
    unit = 1 if setup.objective.has_classes else abs(quick["blind"].merit)
    margin, kept = unit / setup.runs[0].result.data["validation_rows"] ** 0.5, list[str]()
    for side in ("aware", "blind"):
        if side in sides and sides[side].merit > quick[side].merit + (0 if kept else margin):
            kept.append(side)
    return kept


def _has_a_side(setup: Setup) -> bool:
    """Whether it is known to be blind, or known not to be."""

    def is_open(symmetry: Symmetry) -> bool:
        is_short = (symmetry.only_up_to or _LONG_ENOUGH) < _LONG_ENOUGH and not symmetry.fails_at
        was_cut = symmetry.stopped_early and not symmetry.decided
        return was_cut or (
            symmetry.group == "all" and (is_short or (symmetry.stopped_early and not symmetry.architectural))
        )

    # Without audits a twin takes no side either, or the blind side would have models and the aware one none.
    return setup.is_audited and (
        bool(setup.settings.get("twin")) or not any(is_open(run.symmetry) for run in setup.runs)
    )


def _is_blind(setup: Setup) -> bool:
    is_shown = set(setup.groups) == {"all"} and not any(run.symmetry.fails_at for run in setup.runs)
    return bool(setup.settings.get("twin")) or (is_shown and setup.all_have("architectural"))


def _seeds(setup: Setup) -> set[int]:
    return {run.seed for run in setup.runs}
