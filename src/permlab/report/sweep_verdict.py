"""The verdict of a sweep, in which trained runs compete with the quick learners on the same test rows."""

import io
import json
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from permlab.errors import PermlabError, SettingError
from permlab.report.runs import Run
from permlab.report.setups import Setup
from permlab.runs.folder import write_arrays
from permlab.runs.integrity import is_intact_archive
from permlab.runs.result import Result, Symmetry
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import BUILT_IN, LOG_LOSS, RMSE, Scorer, scorer_for
from permlab.verdict.calibration import RawPredictions, best_calibration, calibrated, metric_inputs, validation_scores
from permlab.verdict.comparison import (
    AWARE,
    BLIND,
    Comparison,
    Evidence,
    NoVerdictError,
    RoleScores,
    check_test_rows,
    with_second_metric,
)
from permlab.verdict.decision import check_margin, decide
from permlab.verdict.summary import summarise

_UNDECIDED_AUDIT = "Some models are left out of the verdict, since their audit could not tell whether they are blind."
_READS_TIMES = (
    "Models that read times are left out of the verdict, since their gain may come from timing and not order."
)
_NO_QUICK_LEARNERS = (
    "The blind side was weak, since it had no quick learners. A blind model that trained badly can look like a gain "
    "from order, so check this with permlab ask."
)
_UNDERTRAINED = (
    "Some runs reached trainer.max_steps while validation was still improving. Raise that limit before you rely on "
    "this verdict."
)
_ONE_SEED = "There is only one seed, so the interval does not cover how much training varies."
_MAX_AUDITED_LENGTH = 1024  # no audit of a run tries longer rows
_NOT_FINDINGS = ("remarks", "start_times", "has_own_learners", "examples")  # keys of StoredPanel.details
_PREDICTIONS_PREFIX = "predictions of "


@dataclass(frozen=True)
class StoredPanel:
    """The quick learners' results on a sweep's test rows, stored beside the runs so that a report needs no new fits.

    Attributes:
        scores: The scores of each role, with the rows in the runs' order. For the second metric, the key starts with
            the metric's name, as in "bits_blind".
        details: The findings, and the cautions under "remarks". If there is no verdict, "objection" says why.
    """

    scores: dict[str, RoleScores]
    details: dict[str, Any]

    @staticmethod
    def path(output_dir: Path, result: Result) -> Path:
        return output_dir / ".panels" / f"{result.panel}.npz"

    @classmethod
    def from_evidence(cls, evidence: Evidence, details: dict[str, Any], order: list[int]) -> Self:
        """Reorder the evidence to match the runs. `order` holds the index in `evidence` of each run's test row."""
        start_times = evidence.start_times
        by_name = {}
        for comparison in evidence.comparisons:
            prefix = "" if comparison is evidence.first else f"{comparison.scorer.name}_"
            for role, scores in comparison.best.items():
                predictions = None
                if start_times is not None and scores.predictions is not None:  # only the test by period needs them
                    predictions = scores.predictions[order]
                by_name[prefix + role] = replace(
                    scores, test=scores.test[:, order], shuffled=scores.shuffled[:, order], predictions=predictions
                )
        stored_times = None if start_times is None else start_times[order].tolist()
        return cls(by_name, details | {"start_times": stored_times, "remarks": evidence.cautions})

    def by_role(self, second_metric: str = "") -> dict[str, RoleScores]:
        """Return the scores in the first metric, or in the second metric if its name is given."""
        by_role = {}
        for name, scores in self.scores.items():
            metric, _, role = name.rpartition("_")
            if metric == second_metric:
                by_role[role] = scores
        return by_role

    def write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        arrays: dict[str, Any] = {}
        scalars = {}
        for name, scores in self.scores.items():
            scalars[name] = [scores.name, scores.validation, scores.is_blind]
            arrays[name] = np.stack([scores.test, scores.shuffled])
            if scores.predictions is not None:
                arrays[_PREDICTIONS_PREFIX + name] = scores.predictions
        write_arrays(path, arrays | {"rest": json.dumps([scalars, self.details])})

    @classmethod
    def read(cls, path: Path) -> Self:
        contents = path.read_bytes()
        if not is_intact_archive(contents):
            raise PermlabError(f"{path} cannot be read. Run the sweep's command again to rewrite it.")
        scores = {}
        with np.load(io.BytesIO(contents)) as file:
            scalars, details = json.loads(file["rest"].item())
            for name, (learner, *others) in scalars.items():
                predictions = file.get(_PREDICTIONS_PREFIX + name)
                scores[name] = RoleScores(learner, *file[name], *others, predictions=predictions)  # type: ignore[misc]
        return cls(scores, details)


def verdict_on(names: dict[Setup, str], margin: float | None) -> tuple[dict[str, Any] | None, list[str]]:
    """Decide whether order helps, from setups that share their test rows.

    Only setups that were trained with early stopping and then audited compete.

    Args:
        names: The setups, each with the name to show for it.
        margin: The smallest gain that matters, or None for the default.

    Returns:
        The verdict's summary, or None if there is no verdict, and a list of warnings.
    """
    candidates = {}
    warnings = []
    for setup, name in names.items():
        settings = setup.settings
        if not settings.get("trainer.patience") or setup.objective.symmetry != "invariant":
            continue
        if settings.get("positions._coordinates_"):
            warnings.append(_READS_TIMES)
        elif not setup.is_audited:  # this drops twins too, or only the blind side would have models
            continue
        elif settings.get("twin") or not any(_is_undecided(run.symmetry) for run in setup.runs):
            candidates[setup] = name
        else:
            warnings.append(_UNDECIDED_AUDIT)

    summary = None
    try:
        if candidates:
            summary = _summary(candidates, margin)
    except NoVerdictError as reason:
        warnings.append(str(reason))
    except SettingError as error:
        warnings.append(f"There is no verdict. {error}")
    except PermlabError as error:
        warnings.append(f"There is no verdict, since a file of scores is damaged. {error}")
    return summary, warnings


def _summary(candidates: dict[Setup, str], margin: float | None) -> dict[str, Any] | None:
    """Return the verdict's summary, or None if the sweep does not compare a blind side with an aware one."""
    runs = [run for setup in candidates for run in setup.runs]
    result = runs[0].result
    test_rows = runs[0].on_disk.test_rows
    objective = result.objective
    for run in runs:
        if run.validation_score(BUILT_IN[objective.metric])[0] == -math.inf:
            raise NoVerdictError(f"There is no verdict, since {run.folder.name} has no validation score.")
    path = StoredPanel.path(runs[0].folder.parent, result)
    panel = StoredPanel.read(path) if path.exists() else StoredPanel({}, {})
    details = panel.details
    if "objection" in details:
        raise NoVerdictError(details["objection"])

    named_metric = result.plan.verdict_metric
    first = scorer_for(named_metric or objective.metric, objective.has_classes)
    if not panel.scores and len(_finalists(candidates, first)) < 2:
        if len(candidates) > 1 and not any(map(_is_blind, candidates)):
            raise NoVerdictError(
                "There is no verdict, since no model was blind to all order. Use experiment=order_matters."
            )
        return None
    groups = test_rows["group"]
    targets = test_rows.get("target")
    check_margin(margin, first)
    check_test_rows(groups, first, targets)
    scorers = with_second_metric(first, is_named=bool(named_metric))
    # Runs and quick learners of earlier releases may not have stored what the second metric needs.
    lacks_rmse = panel.scores and not first.has_classes and not panel.by_role(RMSE.name)
    if targets is None or lacks_rmse:
        scorers = [first]

    comparisons = []
    best_runs = {}  # by metric and role, where trained runs fill the role
    for scorer in scorers:
        quick = panel.by_role("" if scorer == first else scorer.name)
        finalists = _finalists(candidates, scorer)
        trained = {role: _mean_over_seeds(name, seeds, scorer) for role, (name, seeds) in finalists.items()}
        if quick:
            trained = _better_than_quick_learners(trained, quick, result.data["validation_rows"], scorer)
        weights = None if targets is None else scorer.weights(targets)
        comparisons.append(Comparison(PairedTest(scorer, groups, weights), quick | trained))
        best_runs.update({(scorer, role): finalists[role][1] for role in trained})

    best_seeds = {run.seed for seeds in best_runs.values() for run in seeds}
    converged = all(run.result.training.converged for run in runs)
    cautions = list(details.get("remarks", []))
    if not panel.scores:
        cautions.append(_NO_QUICK_LEARNERS)
    if not converged:
        cautions.append(_UNDERTRAINED)
    if len(best_seeds) == 1:
        cautions.append(_ONE_SEED)

    start_times = details.get("start_times")
    evidence = Evidence(
        comparisons=comparisons,
        is_metric_named=bool(named_metric),
        examples=result.data.get("rows") or len(groups),
        chance=first.chance(targets) if named_metric and targets is not None else result.chance or 0,
        targets=targets,
        start_times=start_times and np.array(start_times),
        cautions=cautions,
    )
    decision = decide(evidence, margin)
    summary = summarise(evidence, decision)
    summary.update((key, value) for key, value in details.items() if key not in _NOT_FINDINGS)
    if not decision.shown_by:
        summary.update(where=[], patterns=[], loss_by_place=[], pattern_rows=[])
    for role in (BLIND, AWARE):
        summary[role]["runs"] = [run.folder.name for run in best_runs.get((first, role), [])]
    return summary | {
        "seeds": sorted(best_seeds or {run.seed for run in runs}),
        "converged": converged,
        "candidates": sum(not _is_blind(setup) for setup in candidates),
        "runs": [run.folder.name for run in runs],
    }


def _finalists(candidates: dict[Setup, str], scorer: Scorer) -> dict[str, tuple[str, list[Run]]]:
    """Select the best blind setup and the best aware one. Return each one's name, and its runs of the shared seeds."""
    criterion = partial(_validation_score, scorer=scorer)
    blind = max(filter(_is_blind, candidates), key=criterion, default=None)
    aware_setups = [setup for setup in candidates if not _is_blind(setup)]
    if blind:
        aware_setups = [setup for setup in aware_setups if _seeds(setup) & _seeds(blind)]
    aware = max(aware_setups, key=criterion, default=None)
    setups = {role: setup for role, setup in ((BLIND, blind), (AWARE, aware)) if setup}
    shared = set.intersection(*map(_seeds, setups.values()))
    return {
        role: (candidates[setup], [run for run in setup.runs if run.seed in shared]) for role, setup in setups.items()
    }


def _validation_score(setup: Setup, scorer: Scorer) -> tuple[float, float]:
    """Return a key by which higher is better, and the validation loss breaks ties."""
    score, tie_breaker = setup.validation_score(scorer.metric)
    if scorer.name != setup.objective.metric:
        score = _mean_over_seeds("", setup.runs, scorer).validation
    return score, tie_breaker


def _mean_over_seeds(name: str, runs: list[Run], scorer: Scorer) -> RoleScores:
    """Stack the test scores of a setup's runs, and average their validation scores and their predictions."""
    test, shuffled, validation, predictions = zip(*(_score_run(run, scorer) for run in runs), strict=True)
    mean_validation = float(np.nan_to_num(np.mean(validation)))
    return RoleScores(name, np.stack(test), np.stack(shuffled), mean_validation, predictions=np.mean(predictions, 0))


def _score_run(run: Run, scorer: Scorer) -> tuple[np.ndarray, np.ndarray, float, Any]:
    """Return a run's test scores, shuffled test scores, validation score and predictions.

    The scores in the task's own metric are stored. For any other metric, the run's outputs are first calibrated on its
    validation rows, as a quick learner's are.
    """
    stored = run.on_disk.test_rows
    if scorer.name == run.result.objective.metric:
        test, shuffled = (stored[name].astype(np.float64) for name in ("score", "shuffled"))
        return test, shuffled, run.validation_score(scorer.metric)[0], stored.get("outputs", np.nan)
    targets = stored["target"]
    validation_targets = stored["validation_target"]

    def load(name: str) -> RawPredictions:
        values = stored[name].astype(np.float64)
        if scorer.has_classes:
            return RawPredictions(values, np.bincount(validation_targets, minlength=values.shape[1]))
        return RawPredictions(values)

    on_validation, on_test, on_shuffled = map(load, ("validation_outputs", "outputs", "shuffled_outputs"))
    tuned = {scorer, LOG_LOSS} if scorer.has_classes else {scorer}
    scores = {each: validation_scores(each, on_validation, validation_targets) for each in tuned}
    calibration = best_calibration(scorer, scores)
    test, shuffled = (
        scorer.by_row(metric_inputs(scorer, each, calibration, targets), targets) for each in (on_test, on_shuffled)
    )
    return test, shuffled, scores[scorer].max(), calibrated(on_test, calibration)


def _better_than_quick_learners(
    trained: dict[str, RoleScores], quick: dict[str, RoleScores], validation_rows: int, scorer: Scorer
) -> dict[str, RoleScores]:
    """Keep the trained models that clearly beat the quick learner in their role on validation.

    A clear lead is needed because early stopping on the same rows flatters a model's score. Once an aware model is in,
    a blind one needs only to lead. Otherwise the stricter rule for the blind side would count as a gain from order.
    """
    unit = 1 if scorer.has_classes else abs(quick[BLIND].validation)
    lead_needed = unit / validation_rows**0.5
    kept = {}
    for role in (AWARE, BLIND):
        if role in trained and trained[role].validation > quick[role].validation + lead_needed:
            kept[role] = trained[role]
            lead_needed = 0
    return kept


def _is_undecided(symmetry: Symmetry) -> bool:
    """Return True if an audit stopped early, or tried only short rows, and so cannot tell whether a model is blind."""
    if symmetry.stopped_early and not symmetry.decided:
        return True
    only_short_rows = (symmetry.only_up_to or _MAX_AUDITED_LENGTH) < _MAX_AUDITED_LENGTH and not symmetry.fails_at
    return symmetry.group == "all" and (only_short_rows or (symmetry.stopped_early and not symmetry.architectural))


def _is_blind(setup: Setup) -> bool:
    """Return True for a twin, and for a model that its architecture makes invariant to all reorderings."""
    passed_audit = set(setup.groups) == {"all"} and not any(run.symmetry.fails_at for run in setup.runs)
    return bool(setup.settings.get("twin")) or (passed_audit and setup.all_have("architectural"))


def _seeds(setup: Setup) -> set[int]:
    return {run.seed for run in setup.runs}
