"""What a shuffle test found."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from permlab.packaged import user_path
from permlab.phrases import with_interval
from permlab.report.pages import render
from permlab.report.table import number
from permlab.runs.writing import OutputFile
from permlab.shuffle.flips import Flip, as_text
from permlab.verdict.stretches import Stretch, WindowLoss, stretch_lines

_PRINTED_FLIPS = 5
_SCOPE = (
    "Relying on order is not the same as the data needing it: shuffled rows are unlike those that a model learned "
    "from, so it may lose much where a blind model would do as well. To learn whether the data need order, run "
    "`permlab ask FILE` or `permlab.order_matters(X, y)`."
)


@dataclass(frozen=True)
class Reordering:
    """How the model fares under one kind of reordering. Without labels, only `changed` is known."""

    name: str
    changed: float  # the share of answers that change
    score: float | None = None
    loss: float | None = None  # how much worse the score is
    interval: tuple[float, float] | None = None  # 95%, of the loss


@dataclass(frozen=True, kw_only=True, repr=False)
class ShuffleTest:
    """The result of `permlab.shuffle_test`. Without labels, the metric and the scores are None."""

    rows: int
    moved: str
    reading: str  # how the outputs were read
    metric: str | None = None  # as in "accuracy", "AUROC" and "MAE"
    score: float | None = None
    chance: float | None = None  # the score of the best constant answer
    reorderings: list[Reordering]  # the whole shuffle, the reversal, and then shuffles within 1, 2, 4 ... places
    bits: float | None = None  # for probabilities: how far shuffling raises the log loss, in bits a row
    bits_interval: tuple[float, float] | None = None
    drift: float | None = None  # for scores: the mean share of probability that shuffling moves to other classes
    where: list[Stretch] = field(default_factory=list)  # the costliest to shuffle first: in bits if known
    loss_by_place: list[WindowLoss] = field(default_factory=list)  # for every window, in the same unit
    flips: list[Flip] = field(default_factory=list)
    is_steady: bool  # false if a row got another answer when asked again in the same order
    calls: int = 0
    caution: str = ""  # what must be read before the figures
    notes: list[str]

    @property
    def shuffled_score(self) -> float | None:
        return self.reorderings[0].score

    @property
    def loss(self) -> float | None:
        return self.reorderings[0].loss

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.reorderings[0].interval

    @property
    def changed(self) -> float:
        return self.reorderings[0].changed

    @property
    def sentence(self) -> str:
        parts = [f"Shuffling changes {self.changed:.1%} of the answers on these {self.rows:,} rows."]
        if not self.flips:
            but = ", but the model's probabilities move: it does see order" if self.drift else ""
            parts = [f"No reordering that was tried changed an answer on these {self.rows:,} rows{but}."]
        parts += ["But the model also changes its answers by itself."] * (not self.is_steady)
        low, high = self.interval or (0, 0)
        reading = (
            "The score rests on order"
            if low > 0
            else "It scores better shuffled"
            if high < 0
            else "That is no clear loss"
        )
        if self.metric and (self.flips or self.loss):
            parts += [f"The {self.metric} goes from {_figure(self.score)} to {_figure(self.shuffled_score)}, and a"]
            parts += [f"constant answer gets {_figure(self.chance)}. {reading}."]
        elif self.metric:
            parts += [f"The {self.metric} is {_figure(self.score)} in every order."]
        if self.bits and self.bits_interval:
            parts += [f"The log loss changes by {with_interval(self.bits, *self.bits_interval)}, in bits a row."]
        return " ".join(parts)

    def table(self) -> list[list[str]]:
        """A line of names, and one for each kind of reordering."""
        lines = [["rows", "answers changed", self.metric or "", "loss", "95% interval of the loss"]]
        lines.append(["as they are", "", _figure(self.score), "", ""])
        for each in self.reorderings:
            interval = " to ".join(map(_figure, each.interval or ()))
            lines.append([each.name, f"{each.changed:.1%}", _figure(each.score), _figure(each.loss), interval])
        return lines if self.metric else [line[:2] for line in (lines[0], *lines[2:])]

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
        lines = ["".join(map(str.ljust, line, widths)).rstrip() for line in table]
        count = f"Rows that change their answer in some order: {len(self.flips):,}. Places count from 0."
        flips = [count, *map(str, self.flips[:_PRINTED_FLIPS])]
        parts = [
            [self.caution] if self.caution else [],
            [f"Reordered: {self.moved}. {self.reading}".strip(), self.sentence],
            lines,
            stretch_lines(self.where, self.metric if self.bits is None else None),
            flips if self.flips else [],
            [*self.notes, _SCOPE],
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _rendered(self, template: str, most_flips: int) -> str:
        from permlab.shuffle.shuffle_figures import shuffle_pictures  # matplotlib, which only a page needs

        flips, pictures = self.flips[:most_flips], shuffle_pictures(self)
        return render(template, test=self, flips=flips, pictures=pictures, text=as_text, scope=_SCOPE)

    def _repr_html_(self) -> str:
        return self._rendered("shuffle_findings.html", _PRINTED_FLIPS)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a page that stands alone, and return its path."""
        page = OutputFile(user_path(path))
        page.write(self._rendered("shuffle.html", 200))
        return page.path

    def to_dict(self) -> dict[str, Any]:
        """As plain data for JSON, with the rows of flips as texts."""
        plain = {name: getattr(self, name) for name in ("shuffled_score", "loss", "interval", "changed")}
        flips = [
            vars(flip) | {"original": as_text(flip.original), "reordered": as_text(flip.reordered)}
            for flip in self.flips
        ]
        return vars(self) | plain | {"reorderings": list(map(asdict, self.reorderings)), "flips": flips}


def _figure(value: float | None) -> str:
    return "" if value is None else number(value)
