"""The verdict on the next item among many, by how high each side ranks the true one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from permlab.data.files.dataset import Dataset
from permlab.data.files.in_memory import new_rows_in_memory
from permlab.data.rows import Rows
from permlab.data.splits.holdouts import Holdout, Split
from permlab.errors import SettingError
from permlab.phrases import figure
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import HIT_RATE, NDCG
from permlab.seeds import derive_seed
from permlab.verdict.answer import Answer, answer_by, ladder_by
from permlab.verdict.best_learner import as_labels, indexed
from permlab.verdict.choosing import Place, Sides
from permlab.verdict.comparison import Comparison
from permlab.verdict.item_tables import tally
from permlab.verdict.panel import BAG, LADDER, TIMING
from permlab.verdict.rankers import RANKERS, Counts, Histories, Ranker
from permlab.verdict.rule import Look, Side, objection_to
from permlab.verdict.timing import Timing, gaps_vary
from permlab.verdict.views import VIEWS

_MOST_CHOOSING, _MOST_TESTED = 20_000, 40_000
_MOST_HAD = 1000  # of a sequence's latest events, that count as had
_MANY_ITEMS, _NEAR_ZERO = 50, 0.1


def objection_to_ranking(dataset: Dataset) -> str | None:
    roles, rows = dataset.schema.roles, dataset.rows
    if not dataset.schema.settings.next or rows.classes is None or rows.codes is None:
        return "it ranks the next item. Set task.next=true, and task.tokens=categories if the items are numbers"
    if rows.widths != (1, 0) or rows.static or roles.label not in ([], roles.input[:1]):
        return "it reads the items alone. Name only their column in task.input, and drop task.label and task.static"
    return None


def is_beyond_accuracy(dataset: Dataset) -> bool:
    """Whether the items are many, and what most often followed the last one elsewhere is seldom the next."""
    rows = dataset.rows
    if len(rows.classes or []) <= _MANY_ITEMS or objection_to_ranking(dataset):
        return False
    last, counted = np.asarray(rows.codes)[rows.lasts, 0], np.arange(len(rows)) % 5 > 0
    shape = len(rows.tokens or []), len(rows.classes or [])
    followers = sparse.csr_array((np.ones(counted.sum()), (last[counted], rows.targets[counted])), shape)
    return bool((followers.argmax(1)[last] == rows.targets)[~counted].mean() < _NEAR_ZERO)


def _histories(log: Rows, chosen: np.ndarray) -> tuple[Histories, np.ndarray]:
    """Of some of the prefixes, with their targets as codes."""
    is_first = np.diff(log.origins, prepend=-1) != 0
    begins, ends = log.starts[is_first][np.cumsum(is_first) - 1][chosen], log.lasts[chosen] + 1
    whole = log.stretches(chosen, ends, np.minimum(ends - begins, _MOST_HAD))
    return Histories(log.take(chosen), _had(whole, len(log.tokens or []))), np.asarray(log.codes)[ends, 0]


def _had(rows: Rows, items: int) -> sparse.csr_array:
    return tally(rows.owner, np.asarray(rows.codes)[:, 0], len(rows), items).sign()


def ranking_answer(
    dataset: Dataset,
    holdout: Holdout,
    split: Split,
    seed: int,
    on_progress: Callable[[float], None],
    every_test_row: bool,
    margin: float | None,
) -> Answer:
    if objection := objection_to(holdout.units(split.held_out)):
        return Answer(sentence=objection, examples=len(dataset.rows), notes=[])
    log, source = dataset.rows, np.random.default_rng(derive_seed(seed, "ranking"))
    has_timing = gaps_vary(log.take(split.held_out[:_MOST_TESTED]))
    rankers = [each for each in RANKERS if each.sees != "timing" or has_timing]
    training, validation = holdout.validated(split.training, seed)
    if not len(training) or not len(validation):
        raise SettingError(f"{holdout.source} leaves no events to learn from beside those that are held out: add rows.")
    counts = Counts.of(log, training, source)
    choosing = _histories(log, source.permutation(validation)[:_MOST_CHOOSING])
    on_progress(0.1)
    weights, merits = {}, {}
    for ranker, options in zip(rankers, counts.fit(rankers, *choosing), strict=True):
        scores = [NDCG.score(counts.ranks(ranker, each, *choosing), choosing[1]) for each in options]
        weights[ranker] = options[np.argmax(scores)]
        merits[ranker] = max(scores)
    on_progress(0.6)

    test = split.held_out if every_test_row else np.sort(source.permutation(split.held_out)[:_MOST_TESTED])
    counts, (histories, targets) = Counts.of(log, split.training, source), _histories(log, test)
    places = [*ladder_by(NDCG).values(), Sides.by(NDCG).rival, Place(NDCG, 0, TIMING)]
    winners = {
        place: max(
            (each for each in rankers if place.lowest <= LADDER.index(each.sees) <= place.highest),
            key=merits.__getitem__,
        )
        for place in places
    }
    ranks = {each: counts.ranks(each, weights[each], histories, targets) for each in {*winners.values(), rankers[-1]}}
    on_progress(0.9)
    shuffled = histories._replace(rows=histories.rows.shuffled(source))
    blind, aware, rival = (winners[place] for place in Sides.by(NDCG))

    def side(ranker: Ranker, mixed: np.ndarray | None = None) -> Side:
        scores = (
            NDCG.by_row(each, targets)[None] for each in (ranks[ranker], ranks[ranker] if mixed is None else mixed)
        )
        return Side(ranker.name, next(scores), next(scores), merits[ranker], LADDER.index(ranker.sees) <= BAG)

    trial = PairedTest(NDCG, holdout.units(test))
    sighted = side(aware, counts.ranks(aware, weights[aware], shuffled, targets))
    hit_rates = {name: HIT_RATE.score(ranks[each], targets) for name, each in (("blind", blind), ("aware", aware))}
    among = "all" if counts.has_repeats else "all but those that the sequence has had, of"
    remarks = [
        f"The hit rate, the share of true items in the first ten, is {figure(hit_rates['blind'])} blind and "
        f"{figure(hit_rates['aware'])} with order allowed. Ranked were {among} {len(log.tokens or []):,} items.",
        holdout.describe(split.held_out),
        *[f"To save time, a random {len(test):,} of them were tested."] * (len(test) < len(split.held_out)),
    ]
    ladder = {name: NDCG.score(ranks[winners[place]], targets) for name, place in ladder_by(NDCG).items()}
    comparison = Comparison(
        main=Look(trial, side(blind), sighted, side(rival)),
        chance=ladder["no input"],
        examples=len(log),
        margin=margin,
        remarks=remarks,
    )
    by_view = zip(("popularity", *VIEWS), ladder_by(NDCG).values(), strict=True)
    views = {name: side(winners[place]) for name, place in by_view}
    timing = None if log.times is None else Timing.of_even_gaps(has_classes=False)
    if has_timing:
        timing = Timing.of(Look(trial, side(aware), side(winners[places[-1]]), side(rankers[-1])))
    return replace(
        answer_by(comparison, [views]),
        ladder=ladder,
        hit_rates=hit_rates,
        timing=timing,
        learner=BestRanker(dataset, aware, weights[aware], seed),
    )


@dataclass(frozen=True)
class BestRanker:
    dataset: Dataset
    ranker: Ranker
    weights: np.ndarray
    seed: int

    def predict(self, X: Any) -> Any:
        best, index = self._best(X, 1)
        return indexed(best[:, 0], index)

    def rank(self, X: Any, count: int) -> Any:
        best, index = self._best(X, count)
        return indexed(best, index, list(range(1, 1 + best.shape[1])))

    def _best(self, X: Any, count: int) -> tuple[np.ndarray, list[Any] | None]:
        log, schema = self.dataset.rows, self.dataset.schema
        longer = replace(schema, settings=replace(schema.settings, recent=_MOST_HAD))
        new, index = new_rows_in_memory(X, self.dataset._replace(schema=longer))
        tokens = log.tokens or []
        code_of = {token: code for code, token in enumerate(tokens)}
        codes = np.array([code_of.get(token, -1) for token in new.tokens or []])[np.asarray(new.codes)]
        known = np.flatnonzero(codes[:, 0] >= 0)  # an item that the log lacks speaks for no other
        whole = replace(new, codes=codes).with_elements(known, np.bincount(new.owner[known], minlength=len(new)))
        latest = np.minimum(whole.lengths, schema.settings.most_elements or 0)
        histories = Histories(whole.stretches(np.arange(len(new)), whole.lasts + 1, latest), _had(whole, len(tokens)))
        counts = Counts.of(log, np.arange(len(log)), np.random.default_rng(derive_seed(self.seed, "ranking")))
        written = dict(zip(log.classes or [], self.dataset.labels, strict=True))
        best = counts.best(self.ranker, self.weights, histories, count)
        return as_labels([written.get(token, token) for token in tokens], best), index
