"""Models that rank the next item of a sequence.

A ranker scores an item by its popularity plus a weighted sum of terms. A term weights the items in the sequence's
history, and multiplies them by a sparse item-to-item matrix that was counted or fitted on the training rows.

Throughout, `log` holds one row for each prefix of a sequence, and the row's target is the item that follows it.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, optimize, sparse

from permlab.data.rows import Rows
from permlab.data.splits.grouping import has_repeated_items
from permlab.seeds import derive_seed
from permlab.verdict.threads import in_threads

MAX_SEEN = 1000  # this many of a sequence's latest events count as items that it already has
_ROWS_PER_CHUNK = 2000
_MAX_FITTED_PAIRS = 2_000_000  # of a row and an item, that the terms' weights are fitted on
_WEIGHT_DECAY = 0.01
_PROBABILITY_FLOOR = 0.03  # a target far below this will not reach the top ten, so it should not sway the fit
_DECAY = {"uniform": 1.0, "decayed": 0.6, "last": 0.0}  # of an item's weight, for each step back in the history

_MAX_DISTANCE = 10  # between the two items of a transition
_MAX_PARTNERS = 100  # kept for each item in a matrix
_MAX_COOCCURRENCES = 60_000_000  # over all sequences
_MAX_DENSE_ITEMS = 4000  # up to this many items, EASE is solved exactly
_EASE_NEIGHBOURS = 32  # with more items, each is regressed on this many
_EASE_ITEMS_PER_CHUNK = 2000
_EASE_RIDGE = 100.0

Term = tuple[str, str]  # how the history's items are weighted, and the name of a matrix


class Ranker(NamedTuple):
    """A candidate for ranking. After fitting, `weights` has one weight for popularity, and one for each term."""

    name: str
    sees: str
    terms: tuple[Term, ...]
    weights: tuple[float, ...] = ()
    favoured: bool = False


_MATRICES_FOR_ORDER = ("transitions", "cosine", "identity")
_BLIND_TERMS = tuple(product(["uniform"], ["cooccurrence", "cosine", "ease", "transitions", "identity"]))
_AWARE_TERMS = (*_BLIND_TERMS, *product(["last", "decayed"], _MATRICES_FOR_ORDER))
RANKERS = (
    Ranker("popularity", "nothing", ()),
    Ranker("a blend of counts and a linear model of the set", "bag", _BLIND_TERMS),
    Ranker("the last item", "ends", (("last", "transitions"),)),
    Ranker("decayed counts of ordered pairs", "everything", (("decayed", "transitions"),)),
    Ranker("a blend that weights recent items most", "everything", _AWARE_TERMS),
    Ranker("a blend with the gaps in time", "timing", (*_AWARE_TERMS, *product(["by time"], _MATRICES_FOR_ORDER))),
)


class Histories(NamedTuple):
    """The inputs of a ranker.

    Attributes:
        rows: The latest items of each sequence.
        seen: Whether each item occurs anywhere in the sequence so far, with shape (rows, items).
    """

    rows: Rows
    seen: sparse.csr_array

    @classmethod
    def from_log(cls, log: Rows, indices: np.ndarray) -> Self:
        starts_sequence = np.diff(log.origins, prepend=-1) != 0
        sequence_starts = log.starts[starts_sequence][starts_sequence.cumsum() - 1][indices]
        ends = log.lasts[indices] + 1
        whole = log.stretches(indices, ends, np.minimum(ends - sequence_starts, MAX_SEEN))
        return cls(log.take(indices), seen_items(whole, len(log.tokens or [])))

    def chunks(self) -> Iterator[tuple[np.ndarray, "Histories"]]:
        """Yield the indices and the histories of a few rows at a time, to bound memory."""
        n_rows = len(self.rows)
        for indices in np.array_split(np.arange(n_rows), 1 + n_rows // _ROWS_PER_CHUNK):
            yield indices, Histories(self.rows.take(indices), self.seen[indices])


def item_codes(rows: Rows) -> np.ndarray:
    """Return the item of each event."""
    return np.asarray(rows.codes)[:, 0]


def seen_items(rows: Rows, n_items: int) -> sparse.csr_array:
    """Return whether each row holds each item, with shape (rows, items)."""
    return _count_pairs(rows.owner, item_codes(rows), (len(rows), n_items)).sign()


class ItemStatistics:
    """What all rankers learn from the training rows, with the methods that fit and apply a ranker.

    Attributes:
        matrices: The item-to-item matrices, by the names that terms use.
        popularity: The logarithm of how often each item was the next one.
        tie_breakers: A tiny random score for each item. An item's code would be no fair way to break ties.
        has_repeats: Whether sequences repeat items. If not, the items that a sequence has are left out of its ranking.
    """

    def __init__(self, log: Rows, training: np.ndarray, seed: int) -> None:
        self._n_items = n_items = len(log.tokens or [])
        next_events = log.lasts[training] + 1
        next_items = item_codes(log)[next_events]
        self.matrices = _item_matrices(log, training, n_items)
        self.popularity = np.log1p(np.bincount(next_items, minlength=n_items))
        self.tie_breakers = np.random.default_rng(derive_seed(seed, "ties")).permutation(n_items) * 1e-9 / n_items
        self.has_repeats = has_repeated_items(log.origins[training], next_items)
        self._median_gap = 1.0
        if log.times is not None:
            gaps = (log.times[next_events] - log.times[next_events - 1]).astype(np.float64)
            if gaps.any():
                self._median_gap = float(np.median(gaps[gaps > 0]))

    def fit(self, rankers: list[Ranker], histories: Histories, targets: np.ndarray) -> list[Ranker]:
        """Fit each ranker's weights in two ways, and return both versions for validation to choose from.

        One fit orders the retrieved items among themselves. The other also sets them against all remaining items,
        without which a term that only retrieves the right items would get no weight.
        """
        terms = list(dict.fromkeys(term for ranker in rankers for term in ranker.terms))
        parts = []
        for indices, chunk in histories.chunks():
            parts.append(self._retrieve(chunk, terms, targets[indices]))
            if sum(len(is_target) for _, is_target, _ in parts) > _MAX_FITTED_PAIRS:
                break
        counts, is_target, features = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
        scales = np.array([np.sqrt(each @ each / max(np.count_nonzero(each), 1)) + 1e-12 for each in features])
        features /= scales[:, None]
        mean_popularity = self.popularity.mean() / scales[0]

        def fit_one(job: tuple[Ranker, np.ndarray]) -> Ranker:
            ranker, other_items = job
            used = [0, *(1 + terms.index(term) for term in ranker.terms)]
            weights = _fit_softmax(features[used], counts, is_target, other_items, mean_popularity)
            return ranker._replace(weights=tuple((weights / scales[used]).tolist()))

        slowest_first = product(rankers[::-1], [np.zeros(len(counts)), self._n_items - counts])
        return in_threads(fit_one, list(slowest_first))[::-1]

    def _retrieve(self, histories: Histories, terms: list[Term], targets: np.ndarray) -> tuple[np.ndarray, ...]:
        """Find the items to which some term gives a score, and keep the rows whose target is among them.

        Returns:
            The number of such items in each row, whether each item is its row's target, and the items' features. The
            features have shape (1 + terms, items), and popularity comes first.
        """
        scores = [self._weighted(histories.rows, weighting) @ self.matrices[matrix] for weighting, matrix in terms]
        retrieved = sum(map(abs, scores), sparse.csr_array(histories.seen.shape, dtype=np.float32))
        if not self.has_repeats:
            retrieved = retrieved - retrieved * histories.seen
        rows, items = retrieved.nonzero()
        has_target = np.isin(rows, rows[items == targets[rows]])
        rows = rows[has_target]
        items = items[has_target]
        features = [self.popularity[items], *in_threads(lambda matrix: _entries(matrix, rows, items), scores)]
        return np.unique(rows, return_counts=True)[1], items == targets[rows], np.array(features, np.float32)

    def target_ranks(self, ranker: Ranker, histories: Histories, targets: np.ndarray) -> np.ndarray:
        """Return each target's rank among all items, from 1, without building a dense matrix of scores."""
        prior = self._prior(ranker)
        sorted_prior = np.sort(prior)
        ranks = np.empty(len(targets))
        for indices, chunk in histories.chunks():
            scores = self._scores(chunk, ranker)
            n_rows = len(indices)
            items_per_row = np.diff(scores.indptr)
            rows = np.arange(n_rows).repeat(items_per_row)
            priors = prior.take(scores.indices)
            totals = priors + scores.data
            is_target = scores.indices == targets[indices].repeat(items_per_row)
            target_totals = prior[targets[indices]]
            target_totals[rows[is_target]] = totals[is_target]
            # Count the items that are ahead by their prior alone, and then correct for the items that have a score.
            thresholds = target_totals.repeat(items_per_row)
            ahead = len(prior) - sorted_prior.searchsorted(target_totals, "right")
            ahead += np.bincount(rows[totals > thresholds], minlength=n_rows)
            ahead -= np.bincount(rows[priors > thresholds], minlength=n_rows)
            ranks[indices] = np.where(np.isfinite(target_totals), 1 + ahead, np.inf)
        return ranks

    def top_items(self, ranker: Ranker, histories: Histories, count: int) -> np.ndarray:
        """Return the highest-ranked items, best first, with shape (rows, count)."""
        prior = self._prior(ranker)
        by_prior = (-prior).argsort()
        top = []
        for _, chunk in histories.chunks():
            scores = self._scores(chunk, ranker)
            for start, end in pairwise(scores.indptr):
                scored = scores.indices[start:end]
                popular = by_prior[: count + len(scored)]
                items = np.append(scored, popular[~np.isin(popular, scored)])
                totals = prior[items]
                totals[: len(scored)] += scores.data[start:end]
                top.append(items[(-totals).argsort()[:count]])
        return np.array(top)

    def _prior(self, ranker: Ranker) -> np.ndarray:
        """Return the part of each item's score that does not depend on the history."""
        return ranker.weights[0] * self.popularity + self.tie_breakers

    def _scores(self, histories: Histories, ranker: Ranker) -> sparse.csr_array:
        """Return the sum of the ranker's terms, with shape (rows, items). Items that are left out get −∞."""
        weighted = {weighting: self._weighted(histories.rows, weighting) for weighting, _ in ranker.terms}
        inputs: dict[str, sparse.csr_array] = {}  # summed for each matrix, so that one product does for all terms
        for (weighting, matrix), weight in zip(ranker.terms, ranker.weights[1:], strict=True):
            inputs[matrix] = inputs.get(matrix, 0) + np.float32(weight) * weighted[weighting]
        inputs["identity"] = inputs.get("identity", 0) + histories.seen * np.float32(0 if self.has_repeats else -np.inf)
        matrices = sparse.vstack([self.matrices[name] for name in inputs], format="csr")
        return sparse.hstack(list(inputs.values()), format="csr") @ matrices

    def _weighted(self, rows: Rows, weighting: str) -> sparse.csr_array:
        """Return the weight of each item in each history, with shape (rows, items)."""
        owner = rows.owner
        last_event = rows.lasts[owner]
        if weighting == "by time" and rows.times is not None:
            weights = 1 / (1 + (rows.times[last_event] - rows.times) / self._median_gap)
        else:
            weights = _DECAY.get(weighting, 1.0) ** (last_event - np.arange(rows.size))
        weights = (weights / np.sqrt(np.bincount(owner, weights))[owner]).astype(np.float32)
        matrix = sparse.csr_array((weights, (owner, item_codes(rows))), (len(rows), self._n_items))
        matrix.eliminate_zeros()
        return matrix


def _fit_softmax(
    features: np.ndarray, counts: np.ndarray, is_target: np.ndarray, other_items: np.ndarray, mean_popularity: float
) -> np.ndarray:
    """Fit the weights of a softmax over each row's retrieved items, plus `other_items` items of mean popularity."""
    n_weights = len(features)
    if n_weights == 1 or not len(counts):  # popularity alone needs no fit
        return np.ones(n_weights)
    starts = counts.cumsum() - counts
    log_other_items = np.log(np.maximum(other_items, 1e-30))

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = weights.astype(np.float32) @ features
        other_logits = (log_other_items + weights[0] * mean_popularity).astype(np.float32)
        highest = np.maximum(np.maximum.reduceat(logits, starts), other_logits)
        odds = np.exp(logits - highest.repeat(counts))
        other_odds = np.exp(other_logits - highest)
        totals = np.add.reduceat(odds, starts) + other_odds
        probabilities = odds / totals.repeat(counts)
        target_probabilities = probabilities[is_target].astype(np.float64)
        floored = target_probabilities + _PROBABILITY_FLOOR
        row_weights = (target_probabilities / floored).astype(np.float32)
        gradient = features @ (row_weights.repeat(counts) * (probabilities - is_target))
        gradient[0] += mean_popularity * row_weights @ (other_odds / totals)
        loss = _WEIGHT_DECAY * weights @ weights - np.log(floored).mean()
        return loss, gradient / len(counts) + 2 * _WEIGHT_DECAY * weights

    initial = np.zeros(n_weights)
    return optimize.minimize(loss_and_gradient, initial, jac=True, method="L-BFGS-B", options={"maxiter": 30}).x


def _item_matrices(log: Rows, training: np.ndarray, n_items: int) -> dict[str, sparse.csr_array]:
    """Build the matrices that say how strongly each item in a history predicts each next item."""
    items = item_codes(log)
    shape = n_items, n_items
    transitions = sparse.csr_array(shape, dtype=np.float32)
    for distance in range(1, _MAX_DISTANCE + 1):
        later = log.lasts[training[log.lengths[training] >= distance]] + 1
        transitions += _count_pairs(items[later - distance], items[later], shape) * np.float32(distance**-0.5)

    baskets = _baskets(log, training, n_items)
    cooccurrence = sparse.csr_array(baskets.T @ baskets)
    frequency = cooccurrence.diagonal()
    cooccurrence.setdiag(0)
    cooccurrence.eliminate_zeros()
    normaliser = sparse.diags_array((frequency + 1) ** -0.5)
    cosine = _top_k(sparse.csr_array(normaliser @ cooccurrence @ normaliser))
    return {
        "transitions": _top_k(transitions).log1p(),
        "cooccurrence": _top_k(cooccurrence).log1p(),
        "cosine": cosine,
        "ease": _top_k(_ease(cooccurrence, frequency, cosine)),
        "identity": sparse.eye_array(n_items, dtype=np.float32, format="csr"),
    }


def _baskets(log: Rows, training: np.ndarray, n_items: int) -> sparse.csr_array:
    """Return which items each training sequence holds. Long sequences are cut up, to bound the number of pairs."""
    is_training = log.are_of(training)
    is_training[log.lasts[training] + 1] = True
    events = np.flatnonzero(is_training)
    lengths = np.unique(log.origins[log.owner[events]], return_counts=True)[1]
    max_pairs = _MAX_COOCCURRENCES * (10 if n_items <= _MAX_DENSE_ITEMS else 1)
    max_length = lengths.max()
    while max_length > 2 and lengths @ np.minimum(lengths, max_length) > max_pairs:
        max_length //= 2
    basket = np.cumsum(Rows(lengths).place % max_length == 0) - 1
    return _count_pairs(basket, item_codes(log)[events], (basket[-1] + 1, n_items)).sign()


def _ease(cooccurrence: sparse.csr_array, frequency: np.ndarray, cosine: sparse.csr_array) -> sparse.csr_array:
    """Fit a ridge regression of each item on the other items of a basket (EASE; Steck, 2019).

    If a dense inverse would be too large, each item is regressed only on its most similar items.
    """
    diagonal = frequency + _EASE_RIDGE
    if len(frequency) <= _MAX_DENSE_ITEMS:
        inverse = linalg.inv(cooccurrence.toarray() + np.diag(diagonal).astype(np.float32), overwrite_a=True)
        return sparse.csr_array(np.maximum(-inverse / inverse.diagonal(), 0))

    # Row i of `weights` holds item i's neighbours. The loop overwrites their similarities with regression weights.
    weights = _top_k(cosine, _EASE_NEIGHBOURS)
    n_neighbours = np.diff(weights.indptr)
    for count in np.unique(n_neighbours):  # items with equally many neighbours are solved in one batch
        batch = np.flatnonzero(n_neighbours == count)
        slots = np.arange(count)
        first, second = np.triu_indices(count, 1)
        for items in np.array_split(batch[:, None], 1 + len(batch) // _EASE_ITEMS_PER_CHUNK):
            cells = weights.indptr[items] + slots
            neighbours = weights.indices[cells]
            gram = np.zeros((len(items), count, count), np.float32)
            pair_counts = _entries(cooccurrence, neighbours[:, first], neighbours[:, second])
            gram[:, first, second] = gram[:, second, first] = pair_counts
            gram[:, slots, slots] = diagonal[neighbours]
            with_item = _entries(cooccurrence, items.repeat(count, 1), neighbours)
            weights.data[cells] = np.linalg.solve(gram, with_item[..., None])[..., 0]
    return weights.T.tocsr()


def _top_k(matrix: sparse.csr_array, k: int = _MAX_PARTNERS) -> sparse.csr_array:
    """Keep each row's `k` largest entries. Entries that tie for the last place are all dropped, to favour no item."""
    matrix = matrix.copy()
    for row in np.flatnonzero(np.diff(matrix.indptr) > k).tolist():
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        cutoff = -k - 1
        values[values <= np.partition(values, cutoff)[cutoff]] = 0
    matrix.eliminate_zeros()
    return matrix


def _count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _entries(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `matrix[rows, columns]` for index arrays of any shape."""
    if not rows.size:
        return np.zeros(rows.shape, np.float32)
    matrix.sum_duplicates()  # this sorts each row, which allows a binary search
    return matrix[rows.ravel(), columns.ravel()].reshape(rows.shape)
