"""A sweep's trained runs as candidates, beside the quick learners that were scored on the same test rows."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from permlab.errors import PermlabError, SettingError
from permlab.phrases import those_that_apply
from permlab.runs.result import Symmetry
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import BUILT_IN, LOG_LOSS, NDCG, RMSE, Scorer, scorer_for
from permlab.verdict.calibration import Predictions, answers_for, best_calibration, calibrated, validation_scores
from permlab.verdict.comparison import AWARE, BLIND, Comparison, Evidence, NoVerdictError, Scores, check_test_rows
from permlab.verdict.decision import check_margin, decide
from permlab.verdict.stored_panel import StoredPanel
from permlab.verdict.summary import summarise

if TYPE_CHECKING:
    from permlab.report.runs import Run
    from permlab.report.setups import Setup

_NO_SIDE = (
    "Some models are left out of the verdict, since their audit did not reach far enough to say if they are blind."
)
_READS_TIMES = "Models that read times are left out of the verdict, since what they gain may be timing and not order."
_WEAK = (
    "The blind side was weak: it had no quick learners, and a blind model's failures count as gain. "
    "Check this with permlab ask."
)
_UNDERTRAINED = (
    "Some runs reached trainer.max_steps while validation was still improving: raise it before you rely on this."
)
_ONE_SEED = "There is only one seed, so the interval leaves out how much training varies."
_LONG_ENOUGH = 1024  # no audit of a run goes further
_NOT_FINDINGS = ("remarks", "start_times", "has_own_learners", "examples")


def verdict_on(names: dict["Setup", str], margin: float | None) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the summary of the verdict on some named setups that share their test rows, if there is one, and warnings.

    Only setups that trained until validation stopped improving compete.
    """
    candidates, warnings = {}, []
    for setup, name in names.items():
        if not setup.settings.get("trainer.patience") or setup.objective.symmetry != "invariant":
            continue
        if setup.settings.get("positions._coordinates_"):
            warnings.append(_READS_TIMES)
        elif _has_a_side(setup):
            candidates[setup] = name
        elif setup.is_audited:
            warnings.append(_NO_SIDE)
    try:
        return _summary(candidates, margin) if candidates else None, warnings
    except NoVerdictError as reason:
        return None, [*warnings, str(reason)]
    except SettingError as error:
        return None, [*warnings, f"There is no verdict. {error}"]
    except PermlabError as error:
        return None, [*warnings, f"There is no verdict, since a file of scores is damaged. {error}"]


def _summary(candidates: dict["Setup", str], margin: float | None) -> dict[str, Any] | None:
    runs = [run for setup in candidates for run in setup.runs]
    result, test_rows = runs[0].result, runs[0].on_disk.test_rows
    for run in runs:
        if run.validation_score(BUILT_IN[result.objective.metric])[0] == -math.inf:
            raise NoVerdictError(f"{run.folder.name} has no validation score.")
    path = StoredPanel.path(runs[0].folder.parent, result)
    panel = StoredPanel.read(path) if path.exists() else StoredPanel({}, {})
    if objection := panel.details.get("objection"):
        raise NoVerdictError(objection.removeprefix(str(NoVerdictError(""))))

    metric, groups, targets = result.plan.verdict_metric, test_rows["group"], test_rows.get("target")
    scorers = [scorer_for(metric or result.objective.metric, result.objective.has_classes)]
    if not panel.scores and len(_finalists(candidates, scorers[0])) < 2:
        if len(candidates) > 1 and not any(map(_is_blind, candidates)):
            raise NoVerdictError("no model was blind to all order: use experiment=order_matters.")
        return None
    check_margin(margin, scorers[0])
    check_test_rows(groups, scorers[0], targets)
    if targets is not None and scorers[0].has_classes and scorers != [NDCG]:
        scorers.append(LOG_LOSS)
    elif targets is not None and panel.by_role(RMSE.name):
        scorers.append(RMSE)

    comparisons: list[Comparison] = []
    winning_runs = []
    for scorer in scorers:
        quick = panel.by_role(scorer.name if comparisons else None)
        finalists = _finalists(candidates, scorer)
        trained = {role: _scores(name, own, scorer) for role, (name, own) in finalists.items()}
        if quick:
            trained = _those_that_beat(quick, trained, result.data["validation_rows"], scorer)
        weights = None if targets is None else scorer.weights(targets)
        comparisons.append(Comparison(PairedTest(scorer, groups, weights), quick | trained))
        winning_runs.append({role: finalists[role][1] for role in trained})

    winning_seeds = {run.seed for by_role in winning_runs for own in by_role.values() for run in own}
    converged = all(run.result.training.converged for run in runs)
    cautions = {_WEAK: not panel.scores, _UNDERTRAINED: not converged, _ONE_SEED: len(winning_seeds) == 1}
    start_times = panel.details.get("start_times")
    evidence = Evidence(
        comparisons=comparisons,
        is_metric_named=metric is not None,
        examples=result.data.get("rows") or len(groups),
        chance=(result.chance or 0) if targets is None or not metric else scorers[0].chance(targets),
        targets=targets,
        start_times=None if start_times is None else np.array(start_times),
        cautions=[*panel.details.get("remarks", []), *those_that_apply(cautions)],
    )
    summary = summarise(evidence, decide(evidence, margin))
    summary |= {key: value for key, value in panel.details.items() if key not in _NOT_FINDINGS}
    if summary["verdict"] != "helps":
        summary |= {"where": [], "patterns": [], "loss_by_place": [], "pattern_rows": []}
    for role, own in winning_runs[0].items():
        summary[role]["runs"] = [run.folder.name for run in own]
    return summary | {
        "seeds": sorted(winning_seeds or {run.seed for run in runs}),
        "converged": converged,
        "candidates": sum(not _is_blind(setup) for setup in candidates),
        "runs": [run.folder.name for run in runs],
    }


def _finalists(candidates: dict["Setup", str], scorer: Scorer) -> dict[str, tuple[str, list["Run"]]]:
    """The best blind setup and the best aware one on validation: each one's name, and its runs of the shared seeds."""
    on_validation = partial(_validation_score, scorer=scorer)
    blind = max(filter(_is_blind, candidates), key=on_validation, default=None)
    others = [setup for setup in candidates if not _is_blind(setup) and (not blind or _seeds(setup) & _seeds(blind))]
    aware = max(others, key=on_validation, default=None)
    setups = {role: setup for role, setup in ((BLIND, blind), (AWARE, aware)) if setup}
    shared = set.intersection(*map(_seeds, setups.values()))
    return {
        role: (candidates[setup], [run for run in setup.runs if run.seed in shared]) for role, setup in setups.items()
    }


def _validation_score(setup: "Setup", scorer: Scorer) -> tuple[float, float]:
    """Higher is better, and the loss breaks a tie."""
    score, loss = setup.validation_score(scorer.metric)
    if scorer.name != setup.objective.metric:
        score = _scores("", setup.runs, scorer).validation
    return score, loss


def _scores(name: str, runs: list["Run"], scorer: Scorer) -> Scores:
    """A setup's results, with a line for each seed, and the mean of its seeds' predictions."""
    test, shuffled, validation, predictions = zip(*(_scores_of_run(run, scorer) for run in runs), strict=True)
    mean_validation = float(np.nan_to_num(np.mean(validation)))
    return Scores(name, np.stack(test), np.stack(shuffled), mean_validation, predictions=np.mean(predictions, 0))


def _scores_of_run(run: "Run", scorer: Scorer) -> tuple[np.ndarray, np.ndarray, float, Any]:
    """The fields of Scores. A run is calibrated on its validation rows, as a quick learner is."""
    stored = run.on_disk.test_rows
    if scorer.name == run.result.objective.metric:
        test, shuffled = (stored[name].astype(np.float64) for name in ("score", "shuffled"))
        return test, shuffled, run.validation_score(scorer.metric)[0], stored.get("outputs", np.nan)
    targets, validation_targets = stored["target"], stored["validation_target"]

    def predictions(name: str) -> Predictions:
        values = stored[name].astype(np.float64)
        if scorer.has_classes:
            return Predictions(values, np.bincount(validation_targets, minlength=values.shape[1]))
        return Predictions(values)

    needed = {scorer, LOG_LOSS} if scorer.has_classes else {scorer}
    scores = {each: validation_scores(each, predictions("validation_outputs"), validation_targets) for each in needed}
    calibration = best_calibration(scorer, scores)
    kept, reordered = predictions("outputs"), predictions("shuffled_outputs")
    test, shuffled = (
        scorer.by_row(answers_for(scorer, each, calibration, targets), targets) for each in (kept, reordered)
    )
    whole = calibrated(kept, calibration.sharpness) if scorer.has_classes else kept.values
    return test, shuffled, scores[scorer].max(), whole


def _those_that_beat(
    quick: dict[str, Scores], trained: dict[str, Scores], validation_rows: int, scorer: Scorer
) -> dict[str, Scores]:
    """A model's weights were chosen on the validation rows, which may be few, so there it must lead clearly.

    If that lets an aware model in, a blind one need only lead, or the difference in rules would count as gain.
    """
    unit = 1 if scorer.has_classes else abs(quick[BLIND].validation)
    lead_needed = unit / validation_rows**0.5
    kept = {}
    for role in (AWARE, BLIND):
        if role in trained and trained[role].validation > quick[role].validation + lead_needed:
            kept[role] = trained[role]
            lead_needed = 0
    return kept


def _has_a_side(setup: "Setup") -> bool:
    """Whether it is known to be blind, or known not to be."""
    if not setup.is_audited:  # then a twin takes no side either, or only the blind side would have models
        return False
    return bool(setup.settings.get("twin")) or not any(_is_open(run.symmetry) for run in setup.runs)


def _is_open(symmetry: Symmetry) -> bool:
    """Whether an audit stopped, or tried only short rows, before it could tell if the model is blind."""
    if symmetry.stopped_early and not symmetry.decided:
        return True
    is_short = (symmetry.only_up_to or _LONG_ENOUGH) < _LONG_ENOUGH and not symmetry.fails_at
    return symmetry.group == "all" and (is_short or (symmetry.stopped_early and not symmetry.architectural))


def _is_blind(setup: "Setup") -> bool:
    is_shown = set(setup.groups) == {"all"} and not any(run.symmetry.fails_at for run in setup.runs)
    return bool(setup.settings.get("twin")) or (is_shown and setup.all_have("architectural"))


def _seeds(setup: "Setup") -> set[int]:
    return {run.seed for run in setup.runs}
