"""What the gaps between events add beyond their order. The learners that see them take no side in the verdict."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from permlab.data.rows import Rows
from permlab.phrases import with_interval
from permlab.scoring.metrics import NDCG, Scorer
from permlab.verdict.rule import Look
from permlab.verdict.tokens import occurrences_in

_TRACKED, _PAIRED = 16, 8  # of the commonest tokens
_EVEN = "The events are evenly spaced, so their timing adds nothing to their order."
_ONLY_RECENCY = " The rankers use it only to count recent items more, and can miss other kinds."


class Timing(NamedTuple):
    """Of seeing the gaps between events, over seeing only their order."""

    gain: float  # in the answer's metric
    interval: tuple[float, float]
    bits: float | None = None  # for classes
    bits_interval: tuple[float, float] | None = None

    @classmethod
    def of(cls, main: Look, information: Look | None = None) -> "Timing":
        """In each look, the aware side has the gaps and the blind one does not."""
        gain, bits = main.gain(), information and information.gain()
        return cls(gain.mean, gain[1:], bits.mean if bits else None, bits[1:] if bits else None)

    @classmethod
    def of_even_gaps(cls, has_classes: bool) -> "Timing":
        return cls(0.0, (0.0, 0.0), 0.0, (0.0, 0.0)) if has_classes else cls(0.0, (0.0, 0.0))

    def to_json(self, scorer: Scorer) -> dict[str, Any]:
        gains = [f"in {scorer.title} of {with_interval(self.gain, *self.interval)}"]
        if self.bits is not None and self.bits_interval:
            gains.append(f"in bits of {with_interval(self.bits, *self.bits_interval)}")
        sentence = f"Beyond the events' order, their timing gives a gain {', and '.join(gains)}."
        sentence += _ONLY_RECENCY * (scorer == NDCG)
        return self._asdict() | {"sentence": sentence if any(self.interval) else _EVEN}


def gaps_vary(rows: Rows) -> bool:
    """Else the times tell nothing that the order does not."""
    return rows.times is not None and len(np.unique(np.diff(rows.times)[rows.place[1:] > 0])) > 1


def gaps(rows: Rows, known: int) -> np.ndarray:
    """On a log scale: how a row's gaps are spread, those around each common token, and those between two."""
    times = np.asarray(rows.times)
    elapsed = (times - times[rows.starts][rows.owner]).astype(np.float64)
    before = np.where(rows.place > 0, np.diff(elapsed, prepend=0), 0)
    usual = np.median(before[seen]) if (seen := (before > 0) & (rows.owner < known)).any() else 1.0

    def scaled(durations: np.ndarray) -> np.ndarray:
        return np.log1p(np.abs(durations) * 100 / usual)

    logs, count = scaled(before), np.maximum(rows.lengths - 1, 1)
    mean, second = np.add.reduceat(logs, rows.starts) / count, np.minimum(rows.starts + 1, rows.lasts)
    spread = np.sqrt(np.abs(np.add.reduceat(logs**2, rows.starts) / count - mean**2))
    least = np.minimum.reduceat(np.where(rows.place > 0, logs, logs[rows.lasts][rows.owner]), rows.starts)
    extremes = [least, np.maximum.reduceat(logs, rows.starts), logs[second], logs[rows.lasts]]
    summary = np.column_stack([mean, spread, *extremes, scaled(elapsed[rows.lasts])])
    quartiles = np.quantile(summary[:known], [0.25, 0.5, 0.75], axis=0)
    columns = [summary, (summary[:, None] > quartiles).reshape(len(rows), -1)]
    if rows.codes is not None:
        owner, rank, first, last = occurrences_in(replace(rows, codes=rows.codes[:, :1]), known)
        first, last = rows.starts[owner] + first, rows.starts[owner] + last
        table, tracked = np.full((3, len(rows), _TRACKED), np.nan), rank < _TRACKED
        table[:, owner[tracked], rank[tracked]] = np.stack([logs[last], np.roll(logs, -1)[last], elapsed[first]])[
            :, tracked
        ]
        one, other = np.triu_indices(_PAIRED, 1)
        columns += map(np.nan_to_num, (*table[:2], scaled(table[2][:, one] - table[2][:, other])))
    return np.hstack(columns)
