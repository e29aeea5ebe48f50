"""Rankers of the next item. Each scores an item by its popularity and a weighted sum of terms, all kept sparse."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from permlab.data.rows import Rows
from permlab.data.splits.grouping import has_repeated_items
from permlab.verdict.item_tables import item_tables, values_at

_ROWS_AT_ONCE, _MOST_CANDIDATES = 2000, 2_000_000
_PENALTY = 0.01
_HOPELESS = 0.03  # a target with a far smaller chance will not reach the top ten, so it should not sway the fit


class Term(NamedTuple):
    """A table's lines for the items of a history, summed with the weights of this name."""

    weighting: str
    table: str


class Ranker(NamedTuple):
    name: str
    sees: str  # its rung on the ladder
    terms: tuple[Term, ...]


def _terms(weightings: str, tables: str) -> tuple[Term, ...]:
    return tuple(Term(weighting, table) for weighting in weightings.split() for table in tables.split())


_OF_THE_SET = _terms("even", "together alike linear follows itself")
_OF_THE_ORDER = _OF_THE_SET + _terms("last decayed", "follows alike itself")
RANKERS = (
    Ranker("popularity", "nothing", ()),
    Ranker("counts of pairs in any order", "bag", _terms("even", "together alike")),
    Ranker("a linear model of the set", "bag", _terms("even", "linear")),
    Ranker("a blend of counts and a linear model of the set", "bag", _OF_THE_SET),
    Ranker("the last item", "ends", _terms("last", "follows")),
    Ranker("decayed counts of ordered pairs", "everything", _terms("decayed", "follows")),
    Ranker("a blend with the last item and decayed counts", "everything", _OF_THE_ORDER),
    Ranker("a blend with the gaps in time", "timing", _OF_THE_ORDER + _terms("recent", "follows alike itself")),
)


class Histories(NamedTuple):
    rows: Rows  # each with its own latest items
    had: sparse.csr_array  # (rows, items), over the whole sequence so far

    def pieces(self) -> Iterator[tuple[np.ndarray, "Histories"]]:
        for piece in np.array_split(np.arange(len(self.rows)), 1 + len(self.rows) // _ROWS_AT_ONCE):
            yield piece, Histories(self.rows.take(piece), self.had[piece])


@dataclass(frozen=True)
class Counts:
    """What the training rows teach. A ranker's `weights` are one for popularity, and then one for each term."""

    tables: dict[str, sparse.csr_array]
    popularity: np.ndarray  # its logarithm
    lots: np.ndarray  # they break ties, and are drawn at random so that they cannot know a target
    has_repeats: bool
    usual_gap: float

    @classmethod
    def of(cls, log: Rows, training: np.ndarray, source: np.random.Generator) -> "Counts":
        items, count, ends = np.asarray(log.codes)[:, 0], len(log.tokens or []), log.lasts[training] + 1
        tables = item_tables(log, training) | {"itself": sparse.eye_array(count, dtype=np.float32, format="csr")}
        gaps = np.ones(1) if log.times is None else (log.times[ends] - log.times[ends - 1]).astype(np.float64)
        return cls(
            tables,
            np.log1p(np.bincount(items[ends], minlength=count)),
            source.permutation(count) * 1e-9 / count,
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
        found = sparse.csr_array((weights, (rows.owner, np.asarray(rows.codes)[:, 0])), (len(rows), len(self.lots)))
        found.eliminate_zeros()
        return found

    def _scores(self, histories: Histories, terms: tuple[Term, ...], weights: np.ndarray) -> sparse.csr_array:
        """(rows, items), without popularity. An item that is not to be ranked has −∞."""
        by_weighting = {name: self._weighted(histories.rows, name) for name, _ in terms}
        by_table: dict[str, sparse.csr_array] = {}
        for (weighting, table), weight in zip(terms, weights.tolist(), strict=True):
            by_table[table] = by_table.get(table, 0) + weight * by_weighting[weighting]
        scores = sparse.csr_array(histories.had.shape) if self.has_repeats else histories.had * -np.inf
        if by_table:
            tables = sparse.vstack([self.tables[name] for name in by_table], format="csr")
            scores = scores + sparse.hstack(list(by_table.values()), format="csr") @ tables
        return scores

    def fit(self, rankers: list[Ranker], histories: Histories, targets: np.ndarray) -> list[list[np.ndarray]]:
        """Two sets of weights for each ranker, from as many of the first rows as are affordable.

        One orders the candidates among themselves. The other also sets them against all other items, without which a
        term that only finds the right candidates would get no weight.
        """
        terms, parts = tuple(dict.fromkeys(term for ranker in rankers for term in ranker.terms)), []
        for piece, some in histories.pieces():
            parts.append(self._candidates(some, terms, targets[piece]))
            if sum(values.shape[1] for *_, values in parts) > _MOST_CANDIDATES:
                break
        counts, is_target, values = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        lines = ([0, *(1 + terms.index(term) for term in ranker.terms)] for ranker in rankers)
        others = np.zeros(len(counts)), len(self.popularity) - counts
        usual = self.popularity.mean()
        return [[_best_weights(values[own], counts, is_target, each, usual) for each in others] for own in lines]

    def _candidates(self, histories: Histories, terms: tuple[Term, ...], targets: np.ndarray) -> tuple[np.ndarray, ...]:
        """The items that some term speaks for, in the rows whose target is one of them.

        How many each row has; whether each is the target; and (1 + terms, candidates), with their popularity first.
        """
        products = [self._weighted(histories.rows, weighting) @ self.tables[table] for weighting, table in terms]
        support = sum(map(abs, products), sparse.csr_array(histories.had.shape, dtype=np.float32))
        owners, items = (support if self.has_repeats else support - support * histories.had).nonzero()
        is_kept = np.isin(owners, owners[items == targets[owners]])
        owners, items = owners[is_kept], items[is_kept]
        values = [self.popularity[items], *(values_at(each, owners, items) for each in products)]
        return np.unique(owners, return_counts=True)[1], items == targets[owners], np.array(values, np.float32)

    def ranks(self, ranker: Ranker, weights: np.ndarray, histories: Histories, targets: np.ndarray) -> np.ndarray:
        """Each target's rank among all items, from 1. Only the items that a history speaks for are looked at."""
        prior, ranks = weights[0] * self.popularity + self.lots, np.empty(len(targets))
        ascending = np.sort(prior)
        for piece, some in histories.pieces():
            scores, own = self._scores(some, ranker.terms, weights[1:]).tocoo(), targets[piece]
            totals, is_target = scores.data + prior[scores.col], scores.col == own[scores.row]
            mark = prior[own]
            mark[scores.row[is_target]] = totals[is_target]
            overtaking = 1.0 * (totals > mark[scores.row]) - (prior[scores.col] > mark[scores.row])
            ahead = len(prior) - ascending.searchsorted(mark, "right") + np.bincount(scores.row, overtaking, len(piece))
            ranks[piece] = np.where(np.isfinite(mark), 1 + ahead, np.inf)
        return ranks

    def best(self, ranker: Ranker, weights: np.ndarray, histories: Histories, count: int) -> np.ndarray:
        """(rows, count): the items that rank highest, the best first."""
        prior, found = weights[0] * self.popularity + self.lots, []
        popular = (-prior).argsort()
        for _, some in histories.pieces():
            scores = self._scores(some, ranker.terms, weights[1:])
            for start, end in zip(scores.indptr[:-1], scores.indptr[1:], strict=True):
                scored = scores.indices[start:end]
                others = popular[: count + len(scored)]
                items = np.append(scored, others[~np.isin(others, scored)])
                totals = prior[items] + np.pad(scores.data[start:end], (0, len(items) - len(scored)))
                found.append(items[(-totals).argsort()[:count]])
        return np.array(found)


def _best_weights(
    values: np.ndarray, counts: np.ndarray, is_target: np.ndarray, other_items: np.ndarray, their_popularity: float
) -> np.ndarray:
    """Of a softmax over each row's candidates and so many `other_items`. Popularity alone needs no fit."""
    if len(values) == 1 or not len(counts):
        return np.ones(len(values))
    scales = np.sqrt((values**2).sum(1) / np.maximum(np.count_nonzero(values, axis=1), 1)) + 1e-12
    values, starts = values / scales[:, None], np.cumsum(counts) - counts
    log_others = np.log(np.maximum(other_items, 1e-30))
    usual_popularity = their_popularity / scales[0]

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
    return found.x / scales
