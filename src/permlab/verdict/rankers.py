"""Rankers of the next item. Each scores an item by its popularity and a weighted sum of terms, all kept sparse."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from permlab.data.rows import Rows
from permlab.data.splits.grouping import has_repeated_items
from permlab.seeds import derive_seed
from permlab.verdict.item_tables import item_tables, tally, values_at
from permlab.verdict.threads import in_threads

_ROWS_AT_ONCE = 2000
_MOST_CANDIDATES = 2_000_000  # pairs of a row and an item, that the weights are fitted on
MOST_HAD = 1000  # of a sequence's latest events, that count as had
_PENALTY = 0.01
_HOPELESS = 0.03  # a target with a far smaller probability will not reach the top ten, so it should not sway the fit


class Term(NamedTuple):
    """A table's lines for the items of a history, summed with the weights of this name."""

    weighting: str
    table: str


class Ranker(NamedTuple):
    name: str
    sees: str
    terms: tuple[Term, ...]
    weights: tuple[float, ...] = ()  # once fitted: one for popularity, and then one for each term
    favoured: bool = False


def _terms(weightings: str, tables: str) -> tuple[Term, ...]:
    return tuple(Term(weighting, table) for weighting in weightings.split() for table in tables.split())


_OF_THE_SET = _terms("even", "together alike linear follows itself")
_OF_THE_ORDER = _OF_THE_SET + _terms("last decayed", "follows alike itself")
RANKERS = (
    Ranker("popularity", "nothing", ()),
    Ranker("a blend of counts and a linear model of the set", "bag", _OF_THE_SET),
    Ranker("the last item", "ends", _terms("last", "follows")),
    Ranker("decayed counts of ordered pairs", "everything", _terms("decayed", "follows")),
    Ranker("a blend with the last item and decayed counts", "everything", _OF_THE_ORDER),
    Ranker("a blend with the gaps in time", "timing", _OF_THE_ORDER + _terms("recent", "follows alike itself")),
)


class Histories(NamedTuple):
    rows: Rows  # each with its own latest items
    had: sparse.csr_array  # (rows, items), over the whole sequence so far

    @classmethod
    def of(cls, log: Rows, chosen: np.ndarray) -> "Histories":
        """Of some of a log's prefixes."""
        is_first = np.diff(log.origins, prepend=-1) != 0
        begins = log.starts[is_first][np.cumsum(is_first) - 1][chosen]
        ends = log.lasts[chosen] + 1
        whole = log.stretches(chosen, ends, np.minimum(ends - begins, MOST_HAD))
        return cls(log.take(chosen), items_in(whole, len(log.tokens or [])))

    def pieces(self) -> Iterator[tuple[np.ndarray, "Histories"]]:
        for piece in np.array_split(np.arange(len(self.rows)), 1 + len(self.rows) // _ROWS_AT_ONCE):
            yield piece, Histories(self.rows.take(piece), self.had[piece])


def items_in(rows: Rows, items: int) -> sparse.csr_array:
    """(rows, items): whether each row has each item."""
    return tally(rows.owner, np.asarray(rows.codes)[:, 0], len(rows), items).sign()


@dataclass(frozen=True)
class Counts:
    """What the training rows teach."""

    tables: dict[str, sparse.csr_array]
    popularity: np.ndarray  # its logarithm
    tie_breakers: np.ndarray  # drawn at random, so that they cannot know a target
    has_repeats: bool
    usual_gap: float

    @classmethod
    def of(cls, log: Rows, training: np.ndarray, seed: int) -> "Counts":
        items, count, ends = np.asarray(log.codes)[:, 0], len(log.tokens or []), log.lasts[training] + 1
        tables = item_tables(log, training) | {"itself": sparse.eye_array(count, dtype=np.float32, format="csr")}
        gaps = np.ones(1) if log.times is None else (log.times[ends] - log.times[ends - 1]).astype(np.float64)
        return cls(
            tables,
            np.log1p(np.bincount(items[ends], minlength=count)),
            np.random.default_rng(derive_seed(seed, "ties")).permutation(count) * 1e-9 / count,
            has_repeats=has_repeated_items(log.origins[training], items[ends]),
            usual_gap=float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0,
        )

    def _weighted(self, rows: Rows, weighting: str) -> sparse.csr_array:
        """(rows, items): how much each item of a history counts."""
        back = rows.lasts[rows.owner] - np.arange(rows.size)
        if weighting == "recent" and rows.times is not None:
            weights = 1 / (1 + (rows.times[rows.lasts][rows.owner] - rows.times) / self.usual_gap)
        else:
            weights = {"last": 0.0, "decayed": 0.6}.get(weighting, 1.0) ** back
        weights = (weights / np.sqrt(np.bincount(rows.owner, weights))[rows.owner]).astype(np.float32)
        found = sparse.csr_array(
            (weights, (rows.owner, np.asarray(rows.codes)[:, 0])), (len(rows), len(self.tie_breakers))
        )
        found.eliminate_zeros()
        return found

    def _scores(self, histories: Histories, ranker: Ranker) -> sparse.csr_array:
        """(rows, items), without popularity. An item that is not to be ranked has −∞."""
        by_weighting = {name: self._weighted(histories.rows, name) for name, _ in ranker.terms}
        by_table: dict[str, sparse.csr_array] = {}
        for (weighting, table), weight in zip(ranker.terms, ranker.weights[1:], strict=True):
            by_table[table] = by_table.get(table, 0) + np.float32(weight) * by_weighting[weighting]
        by_table["itself"] = by_table.get("itself", 0) + histories.had * np.float32(0 if self.has_repeats else -np.inf)
        tables = sparse.vstack([self.tables[name] for name in by_table], format="csr")
        return sparse.hstack(list(by_table.values()), format="csr") @ tables

    def fit(self, rankers: list[Ranker], histories: Histories, targets: np.ndarray) -> list[Ranker]:
        """Each ranker with two sets of weights, from as many of the first rows as are affordable.

        One orders the candidates among themselves. The other also sets them against all other items, without which a
        term that only finds the right candidates would get no weight.
        """
        terms, parts = tuple(dict.fromkeys(term for ranker in rankers for term in ranker.terms)), []
        for piece, some in histories.pieces():
            parts.append(self._candidates(some, terms, targets[piece]))
            if sum(values.shape[1] for *_, values in parts) > _MOST_CANDIDATES:
                break
        counts, is_target, values = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        scales = np.array([np.sqrt(line @ line / max(np.count_nonzero(line), 1)) + 1e-12 for line in values])
        values /= scales[:, None]

        def fitted(job: tuple[Ranker, np.ndarray]) -> Ranker:
            ranker, other_items = job
            own = [0, *(1 + terms.index(term) for term in ranker.terms)]
            weights = _best_weights(values[own], counts, is_target, other_items, self.popularity.mean() / scales[0])
            return ranker._replace(weights=tuple((weights / scales[own]).tolist()))

        jobs = itertools.product(rankers[::-1], [np.zeros(len(counts)), len(self.popularity) - counts])
        return in_threads(fitted, list(jobs), size=1)[::-1]  # the slowest start first

    def _candidates(self, histories: Histories, terms: tuple[Term, ...], targets: np.ndarray) -> tuple[np.ndarray, ...]:
        """The items that some term speaks for, in the rows whose target is one of them.

        How many each row has; whether each is the target; and (1 + terms, candidates), with their popularity first.
        """
        products = [self._weighted(histories.rows, weighting) @ self.tables[table] for weighting, table in terms]
        support = sum(map(abs, products), sparse.csr_array(histories.had.shape, dtype=np.float32))
        owners, items = (support if self.has_repeats else support - support * histories.had).nonzero()
        is_kept = np.isin(owners, owners[items == targets[owners]])
        owners, items = owners[is_kept], items[is_kept]
        values = [self.popularity[items], *in_threads(lambda each: values_at(each, owners, items), products, size=1)]
        return np.unique(owners, return_counts=True)[1], items == targets[owners], np.array(values, np.float32)

    def ranks(self, ranker: Ranker, histories: Histories, targets: np.ndarray) -> np.ndarray:
        """Each target's rank among all items, from 1. Only the items that a history speaks for are looked at."""
        prior, ranks = ranker.weights[0] * self.popularity + self.tie_breakers, np.empty(len(targets))
        ascending = np.sort(prior)
        for piece, some in histories.pieces():
            scores, own = self._scores(some, ranker), targets[piece]
            scored = np.diff(scores.indptr)
            owners = np.arange(len(piece)).repeat(scored)
            priors = prior.take(scores.indices)
            totals = priors + scores.data
            is_target = scores.indices == own.repeat(scored)
            to_beat = prior[own]
            to_beat[owners[is_target]] = totals[is_target]
            # Count the items that are ahead by their prior alone, and correct that for those which have a score.
            bars = to_beat.repeat(scored)
            ahead = len(prior) - ascending.searchsorted(to_beat, "right")
            ahead += np.bincount(owners[totals > bars], minlength=len(piece))
            ahead -= np.bincount(owners[priors > bars], minlength=len(piece))
            ranks[piece] = np.where(np.isfinite(to_beat), 1 + ahead, np.inf)
        return ranks

    def best(self, ranker: Ranker, histories: Histories, count: int) -> np.ndarray:
        """(rows, count): the items that rank highest, the best first."""
        prior, found = ranker.weights[0] * self.popularity + self.tie_breakers, []
        popular = (-prior).argsort()
        for _, some in histories.pieces():
            scores = self._scores(some, ranker)
            for start, end in zip(scores.indptr[:-1], scores.indptr[1:], strict=True):
                scored = scores.indices[start:end]
                others = popular[: count + len(scored)]
                items = np.append(scored, others[~np.isin(others, scored)])
                totals = prior[items] + np.pad(scores.data[start:end], (0, len(items) - len(scored)))
                found.append(items[(-totals).argsort()[:count]])
        return np.array(found)


def _best_weights(
    values: np.ndarray, counts: np.ndarray, is_target: np.ndarray, other_items: np.ndarray, usual_popularity: float
) -> np.ndarray:
    """Of a softmax over each row's candidates and so many `other_items`. Popularity alone needs no fit."""
    if len(values) == 1 or not len(counts):
        return np.ones(len(values))
    starts = np.cumsum(counts) - counts
    log_others = np.log(np.maximum(other_items, 1e-30))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = weights.astype(np.float32) @ values
        of_others = (log_others + weights[0] * usual_popularity).astype(np.float32)
        highest = np.maximum(np.maximum.reduceat(scores, starts), of_others)
        odds, others = np.exp(scores - highest.repeat(counts)), np.exp(of_others - highest)
        totals = np.add.reduceat(odds, starts) + others
        probabilities = odds / totals.repeat(counts)
        own = probabilities[is_target].astype(np.float64)
        pull = (own / (own + _HOPELESS)).astype(np.float32)
        slope = values @ (pull.repeat(counts) * (probabilities - is_target))
        slope[0] += usual_popularity * pull @ (others / totals)
        value = _PENALTY * weights @ weights - np.log(own + _HOPELESS).mean()
        return value, slope / len(counts) + 2 * _PENALTY * weights

    found = optimize.minimize(loss, np.zeros(len(values)), jac=True, method="L-BFGS-B", options={"maxiter": 30})
    return found.x
