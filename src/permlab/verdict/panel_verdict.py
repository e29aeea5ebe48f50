"""The verdict by the panel of quick learners, from its contest to the answer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows, numbered
from permlab.data.splits.holdouts import Holdout, Split
from permlab.data.splits.stratified import TRAINING, copied_test_rows
from permlab.objective import is_skewed
from permlab.phrases import NAMES_AS_LABELS, figure
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import ACCURACY, BALANCED_ACCURACY, LOG_LOSS, RMSE, Scorer
from permlab.seeds import derive_seed
from permlab.verdict import timing
from permlab.verdict.answer import Answer, answer_by, ladder_by
from permlab.verdict.best_learner import BestLearner
from permlab.verdict.choosing import Place, Sides
from permlab.verdict.comparison import Comparison
from permlab.verdict.contest import Contest, Winner
from permlab.verdict.costly_places import costly_places
from permlab.verdict.evidence import minimal_pairs, rows_with, won_by_order
from permlab.verdict.folds import FOLDS, folds_of
from permlab.verdict.learner_rows import for_learners
from permlab.verdict.levels import follows_a_level
from permlab.verdict.panel import TIMING, Entrant, has_many_classes, panel_for
from permlab.verdict.patterns import patterns_in
from permlab.verdict.periods import holds_within_periods, start_times
from permlab.verdict.rule import Look, Side, objection_to
from permlab.verdict.series_evidence import forecast, series_by_label
from permlab.verdict.stretches import costliest
from permlab.verdict.views import LAST_VALUE, VIEWS, is_enough

_MOST_ROWS, _MOST_VALUES = 40_000, 1_500_000  # of the training rows, and again of test rows that are set aside
_MANY_TESTED = 5000  # rows, over which the luck of one shuffle evens out
_FEWEST_NEW = 0.2  # of the test rows; fewer may be just those whose relatives were missed
_RELATED = (
    "There is no verdict, since the gain rests on test rows that overlap or nearly copy training rows. In place of "
    "this split, set task.group or task.holdout=latest."
)
Winners = dict[Place, Winner]


class Question(NamedTuple):
    scorer: Scorer
    is_metric_named: bool
    seed: int
    config_dir: Path | None
    learners: Any
    every_test_row: bool
    margin: float | None


def panel_answer(
    dataset: Dataset, holdout: Holdout, split: Split | None, question: Question, on_progress: Callable[[float], None]
) -> Answer:
    """With no `split`, every row is tested once."""
    every, scorer, seed = dataset.rows, question.scorer, question.seed
    used, is_test = _sample(every, holdout.groups, split, question)
    sample, held = dataset._replace(rows=every.take(used)), holdout.take(used)
    targets, classes = sample.rows.targets, len(every.classes or [])
    tested = np.arange(len(used)) if is_test is None else np.flatnonzero(is_test)
    units = held.units(tested)
    objection = objection_to(units, scorer, targets[tested]) or _objection_to_training(targets, tested)
    if objection or not (folds := folds_of(targets, held.for_choosing(sample.rows.groups), is_test, seed)).choosing:
        too_few = "There is no verdict, since too few training rows are left beside those that overlap: add rows."
        return Answer(sentence=objection or too_few, examples=len(every), notes=[])
    how = f"each once, in {FOLDS} folds" if is_test is None else f"after training on {len(used) - len(tested):,}"
    notes = [f"Tested {len(tested):,} examples, {how}."]
    if many_classes := has_many_classes(len(used), classes):
        notes.append("With so many classes, the linear models are fitted by least squares on the commonest features.")
    rows, known = for_learners(sample.rows, len(used)), folds.testing[0].training
    has_level = not classes and follows_a_level(rows.take(known), targets[known])
    panel = panel_for(rows, scorer.has_classes, question.config_dir, question.learners, many_classes)
    channel = dataset.schema.forecast_channel
    panel = [replace(each, level_channel=channel) for each in panel if has_level or not each.relative_to]
    untimed = [each for each in panel if each.rung < TIMING]
    contest = Contest(rows, targets, classes, folds, untimed, seed, shuffles=3 if len(tested) < _MANY_TESTED else 1)
    second = LOG_LOSS if classes else scorer if question.is_metric_named else RMSE
    starts = start_times(sample.rows.take(tested)) if channel is None else None
    if starts is not None:
        contest = replace(contest, predicting=Sides.by(second)[:2])
    winners = contest.hold(_places(scorer, second, targets[tested]), on_progress)
    looks = {by: _look(contest, winners, by, units) for by in {each.scorer for each in winners}}
    remarks = [holdout.describe(np.arange(len(every)) if split is None else split.held_out)]
    if len(used) < (offered := len(every) if split is None else sum(map(len, split))):
        remarks.append(f"To save time, the quick learners took a random {len(used):,} of {offered:,} examples.")
    comparison = Comparison(
        main=looks[scorer],
        chance=scorer.chance(targets[tested]),
        examples=len(every),
        information=looks.get(LOG_LOSS),
        entropy=LOG_LOSS.chance(targets[tested]) if classes else 0.0,
        of_the_mean=looks.get(RMSE) if scorer != RMSE else None,
        margin=question.margin,
        is_metric_named=question.is_metric_named,
        balanced=looks.get(BALANCED_ACCURACY) if scorer == ACCURACY else None,
        remarks=[*remarks, *_remarks(sample, tested, winners, scorer)],
    )
    if starts is not None and comparison.judgement.shown_by:
        blind, aware = (np.asarray(winners[place].predictions) for place in contest.predicting)
        holds = holds_within_periods(starts, targets[tested], blind, aware)
        comparison = replace(comparison, only_tells_the_date=not holds)
    views = [_views(contest, winners, look.trial.scorer, sample) for look in comparison.looks]
    if LAST_VALUE in views[0]:
        comparison = replace(comparison, last_value_is_enough=is_enough(LAST_VALUE, comparison, views))
    if is_test is not None and (found := held.found_relatives) and (look := comparison.judgement.shown_by):
        is_new = ~found.among(tested, np.flatnonzero(~is_test))
        no_input = _side(contest, look.trial.scorer, winners[Place(look.trial.scorer, 0, 0)])
        if _rests_on_relatives(look, no_input, is_new):
            return Answer(sentence=_RELATED, examples=len(every), notes=notes)
    answer = _with_findings(answer_by(comparison, views), comparison, contest, winners, sample)
    best = winners[Sides.by(deciding := (comparison.judgement.shown_by or comparison.main).trial.scorer).aware].overall
    return replace(
        answer,
        notes=notes,
        timing=_timing(contest, [each for each in panel if each.rung == TIMING], winners, comparison),
        learner=BestLearner(dataset, contest.entrants[best.entrant], best.tuning, deciding, seed),
    )


def _places(scorer: Scorer, second: Scorer, test_targets: np.ndarray) -> list[Place]:
    """The titles to be won, by the user's metric, by a `second`, and with skewed classes by balanced accuracy."""
    places = []
    for each in dict.fromkeys([scorer, second]):
        places += [*ladder_by(each).values(), Sides.by(each).rival]
    if scorer == ACCURACY and is_skewed(len(np.unique(test_targets)), scorer.chance(test_targets)):
        places += Sides.by(BALANCED_ACCURACY)[:2]
    return places


def _side(contest: Contest, scorer: Scorer, winner: Winner) -> Side:
    kept, *shuffled = (scorer.by_row(each, *contest.tested) for each in winner.answers)
    merit = float(np.mean([pick.merit for pick in winner.picks]))
    return Side(winner.usual.name, kept[None], np.mean(shuffled or [kept], 0)[None], merit, winner.usual.is_blind)


def _views(contest: Contest, winners: Winners, scorer: Scorer, sample: Dataset) -> dict[str, Side]:
    """The best learner of each view of a row, and the baselines, from the simplest on."""
    constant, *others = (_side(contest, scorer, winners[place]) for place in ladder_by(scorer).values())
    sides = [("majority class" if contest.classes else "constant", constant), *zip(VIEWS, others, strict=True)]
    if (channel := sample.schema.forecast_channel) is not None:
        rows = sample.rows.filled(len(sample.rows))
        last = np.asarray(rows.values)[rows.lasts[contest.folds.tested], channel]
        scores = scorer.by_row(last, *contest.tested)[None]
        sides.insert(2, (LAST_VALUE, Side("the last value", scores, scores)))
    return dict(sides)


def _look(contest: Contest, winners: Winners, scorer: Scorer, units: np.ndarray) -> Look:
    sides = [_side(contest, scorer, winners[place]) for place in Sides.by(scorer) if place in winners]
    return Look(PairedTest(scorer, units, scorer.weights(contest.tested[0])), *sides)


def _with_findings(
    answer: Answer, comparison: Comparison, contest: Contest, winners: Winners, sample: Dataset
) -> Answer:
    scorer = comparison.main.trial.scorer

    def ladder(by: Scorer) -> dict[str, float]:
        held = {name: winners[place] for name, place in ladder_by(by).items() if place in winners}
        return {name: by.score(winner.answers[0], *contest.tested) for name, winner in held.items()}

    blind, aware = (winners[place].answers[0] for place in Sides.by(scorer)[:2])
    evidence: dict[str, Any] = {
        "won_by_order": won_by_order(sample, contest.folds.tested, blind, aware),
        "minimal_pairs": minimal_pairs(sample),
    }
    if sample.schema.forecast_channel is not None:
        evidence["forecast"] = forecast(sample.rows, contest.folds.tested, blind, aware)
    elif sample.rows.values is not None:
        evidence["series"] = series_by_label(sample, contest.seed)
    answer = replace(answer, ladder=ladder(scorer), bits_ladder=ladder(LOG_LOSS), evidence=evidence)
    if answer.verdict != "helps":
        return answer
    finest = Sides.by(LOG_LOSS if scorer.has_classes else scorer)
    losses = costly_places(contest, finest.rival.scorer, winners[finest.rival].picks, comparison.main.trial.groups)
    # Where a level carries the gain, tokens do not.
    follows_level = contest.entrants[winners[finest.rival].overall.entrant].relative_to
    patterns = [] if follows_level else patterns_in(contest, sample.rows, winners[finest.blind].overall, sample.labels)
    evidence |= {"loss_by_place": losses, "pattern_rows": [rows_with(sample, each) for each in patterns]}
    return replace(answer, where=costliest(losses), patterns=patterns, evidence=evidence)


def _timing(contest: Contest, timed: list[Entrant], winners: Winners, comparison: Comparison) -> timing.Timing | None:
    """The best learners of order get the gaps too, and compete with the panel's own learners of gaps."""
    looks = [look for look in (comparison.main, comparison.information) if look]
    if contest.rows.times is None:
        return None
    if not timing.gaps_vary(contest.rows):
        return timing.Timing.of_even_gaps(bool(contest.classes))
    best = [
        contest.entrants[index]
        for index in {winners[Sides.by(each.trial.scorer).rival].overall.entrant for each in looks}
    ]
    timed = [*(replace(each, features=[*each.features, timing.gaps], sees="timing") for each in best), *timed]
    places = [Place(look.trial.scorer, TIMING, TIMING) for look in looks]
    won, found = replace(contest, entrants=timed, shuffles=0, predicting=()).hold(places, lambda share: None), []
    for look, place in zip(looks, places, strict=True):
        with_gaps, without = won[place], winners[Sides.by(place.scorer).aware]
        # As the aware side may be a blind learner, this one may do without the gaps in a fold where they lose.
        leads = np.array([own.merit > other.merit for own, other in zip(with_gaps.picks, without.picks, strict=True)])
        rival, fold = _side(contest, place.scorer, with_gaps), np.unique(contest.tested[1], return_inverse=True)[1]
        better = replace(rival, scores=np.where(leads[fold], rival.scores, look.aware.scores))
        found.append(Look(look.trial, look.aware, better, rival))
    return timing.Timing.of(*found)


def _rests_on_relatives(look: Look, no_input: Side, is_new: np.ndarray) -> bool:
    """Whether half the gain goes, and the rest is not clear, without the test rows that have relatives in training.

    A blind side that learned its relatives by heart is too sure of new rows, and can do worse there than no input.
    """
    if is_new.all():
        return False
    if objection_to(groups := look.trial.groups[is_new]) or is_new.mean() < _FEWEST_NEW:
        return True
    trial = PairedTest(look.trial.scorer, groups, None if look.trial.weights is None else look.trial.weights[is_new])
    gains = (trial.interval(look.aware.scores[:, is_new], side.scores[:, is_new]) for side in (look.blind, no_input))
    return any(gain.low <= 0 and gain.mean < look.gain().mean / 2 for gain in gains)


def _objection_to_training(targets: np.ndarray, tested: np.ndarray) -> str | None:
    if targets.dtype.kind != "f" and (np.bincount(targets) == 1).sum() > len(targets) / 2:
        return f"There is no verdict, since {NAMES_AS_LABELS}"
    training = np.delete(targets, tested) if len(tested) < len(targets) else targets
    if len(training) >= 2 * FOLDS and np.ptp(training):
        return None
    return f"There is no verdict, since it takes {2 * FOLDS} training rows that differ in their labels: add rows."


def _remarks(sample: Dataset, tested: np.ndarray, winners: Winners, scorer: Scorer) -> Iterator[str]:
    rows, targets = sample.rows, sample.rows.targets[tested]
    if (channel := sample.schema.forecast_channel) is not None:
        last = np.asarray(rows.values)[rows.lasts[tested], channel]
        if (has_last := ~np.isnan(last)).any():
            score = scorer.score(last[has_last], targets[has_last])
            yield f"The last value alone has a test {scorer.title} of {figure(score)}."
    copies = rows.copies()
    if numbered(zip(copies, rows.groups, strict=True)).max() - copies.max() > len(copies) / 10:
        yield "Many rows have copies on both sides of the split, so the scores hold for data that repeat as these do."
    if rows.sides.max() == TRAINING:
        return
    is_copy = copied_test_rows(rows, np.isin(np.arange(len(rows)), tested))[tested]
    if is_copy.any() and not is_copy.all():
        answers = (winners[place].answers[0, ~is_copy] for place in Sides.by(scorer)[:2])
        blind, aware = (scorer.score(each, targets[~is_copy]) for each in answers)
        if np.isfinite(blind):
            yield (
                f"On the {(~is_copy).sum():,} test rows that have no copy in training, the scores are {blind:.3f} "
                f"blind and {aware:.3f} with order allowed."
            )


def _sample(
    rows: Rows, groups: np.ndarray, split: Split | None, question: Question
) -> tuple[np.ndarray, np.ndarray | None]:
    """All rows, or as many as keep the time bounded, and whether each is a test row. Small groups are taken whole."""
    source = np.random.default_rng(derive_seed(question.seed, "sample"))
    units = groups if groups.max() > _MOST_ROWS / 10 else np.arange(len(groups))
    order = source.permutation(units.max() + 1)[units].argsort(kind="stable")
    values = rows.lengths * sum(rows.widths)
    parts = [order] if split is None else [order[np.isin(order, part)] for part in split]
    sizes = [min(_MOST_ROWS, max(500, int((values[part].cumsum() <= _MOST_VALUES).sum()))) for part in parts]
    if question.every_test_row:
        sizes[-1] = len(parts[-1])
    used = np.sort(np.concatenate([part[:size] for part, size in zip(parts, sizes, strict=True)]))
    return used, None if split is None else np.isin(used, split.held_out)
