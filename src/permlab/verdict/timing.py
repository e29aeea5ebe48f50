"""What the gaps between events add beyond their order. The learners that see them take no side in the verdict."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from permlab.data.rows import Rows
from permlab.phrases import with_interval
from permlab.scoring.intervals import Interval
from permlab.scoring.metrics import LOG_LOSS, NDCG
from permlab.verdict.comparison import AWARE, TIMED, TIMED_RIVAL, Comparison
from permlab.verdict.tokens import occurrences_in

_TRACKED = 16  # of the commonest tokens
_PAIRED = 8  # of those


class Timing(NamedTuple):
    """The gain of seeing the gaps between events, over seeing only their order."""

    gain: float  # in the answer's metric
    interval: tuple[float, float]
    sentence: str
    bits: float | None = None  # for classes
    bits_interval: tuple[float, float] | None = None


def timing_of(comparisons: list[Comparison]) -> dict[str, Any]:
    """The fields of Timing, for rows that have times."""
    main, last = comparisons[0], comparisons[-1]
    if TIMED_RIVAL in main.best:
        gain, bits = (each.gain(TIMED, over=AWARE, rival=TIMED_RIVAL) for each in (main, last))
        sentence = f"Beyond the events' order, their timing gains {with_interval(*gain)}, in {main.scorer.title}."
        if last.scorer == LOG_LOSS:
            sentence += f" In bits it gains {with_interval(*bits)}."
        if main.scorer == NDCG:
            sentence += " The rankers use it only to count recent items more, and can miss other kinds."
    else:
        gain = bits = Interval(0.0, 0.0, 0.0)
        sentence = "The events are evenly spaced, so their timing adds nothing to their order."
    in_bits = (bits.mean, bits[1:]) if last.scorer == LOG_LOSS else ()
    return Timing(gain.mean, gain[1:], sentence, *in_bits)._asdict()


def gaps_vary(rows: Rows) -> bool:
    """Else the times tell nothing that the order does not."""
    if rows.times is None:
        return False
    between = np.diff(rows.times)[rows.place[1:] > 0]
    return not np.allclose(between, between[:1], rtol=1e-6, atol=0)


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
