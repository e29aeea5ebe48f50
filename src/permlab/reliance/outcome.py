"""What a shuffle test found."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from permlab.report.cells import number
from permlab.report.pages import render
from permlab.runs.atomic import write_text

_PRINTED_FLIPS, _LONGEST_LINE = 5, 200
_SCOPE = (
    "This measures what the model relies on. A model may rely on order where the data do not need it, since shuffled "
    "rows are unlike those it learned from. `permlab ask` measures what the data hold."
)


@dataclass(frozen=True)
class Flip:
    """A row whose answer changes. Place k of `reordered` holds what is in place `permutation[k]` of `original`."""

    row: int
    permutation: list[int]
    original: Any
    reordered: Any
    answer: Any
    new_answer: Any
    label: Any = None

    def __str__(self) -> str:
        label = "" if self.label is None else f" (its label is {self.label})"
        lines = [(self.answer, self.original), (self.new_answer, self.reordered)]
        shown = (f"  {_short(answer)}: {_text(row)[:_LONGEST_LINE]}" for answer, row in lines)
        return "\n".join([f"Row {self.row}{label}, {self.change}:", *shown])

    @property
    def change(self) -> str:
        moved = [place for place, source in enumerate(self.permutation) if place != source]
        return f"swapping places {moved[0]} and {moved[1]}" if len(moved) == 2 else f"moving {len(moved)} elements"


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
    metric: str | None  # "accuracy" or "MAE"
    score: float | None
    chance: float | None  # the score of the best constant answer
    reorderings: list[Reordering]  # the whole shuffle, the reversal, and then shuffles within 1, 2, 4 ... places
    flips: list[Flip]
    is_steady: bool  # false if a row got another answer when asked again in the same order
    calls: int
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
        if not self.flips:
            scored = f" The {self.metric} is {_figure(self.score)} in every order." if self.metric else ""
            return f"No reordering that was tried changed an answer on these {self.rows:,} rows.{scored}"
        changed = f"Shuffling changes {self.changed:.1%} of the answers on these {self.rows:,} rows."
        if not self.is_steady:
            changed += " But the model also changes its answers by itself."
        if not self.metric:
            return changed
        low, high = self.interval or (0, 0)
        reading = "The score rests on order" if low > 0 else "It scores better shuffled" if high < 0 else ""
        return (
            f"{changed} The {self.metric} goes from {_figure(self.score)} to {_figure(self.shuffled_score)}, and a "
            f"constant answer gets {_figure(self.chance)}. {reading or 'That is no clear loss'}."
        )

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
            [f"Reordered: {self.moved}. {self.reading}".strip(), self.sentence],
            lines,
            flips if self.flips else [],
            [*self.notes, _SCOPE],
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _rendered(self, template: str, most_flips: int) -> str:
        return render(template, test=self, flips=self.flips[:most_flips], text=_text, short=_short, scope=_SCOPE)

    def _repr_html_(self) -> str:
        return self._rendered("shuffle_findings.html", _PRINTED_FLIPS)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a page that stands alone, and return its path."""
        page = Path(path).expanduser()
        page.parent.mkdir(parents=True, exist_ok=True)
        write_text(page, self._rendered("shuffle.html", 200))
        return page

    def to_dict(self) -> dict[str, Any]:
        """As plain data for JSON, with the rows of flips as texts."""
        plain = {name: getattr(self, name) for name in ("shuffled_score", "loss", "interval", "changed")}
        flips = [
            vars(flip) | {"original": _text(flip.original), "reordered": _text(flip.reordered)} for flip in self.flips
        ]
        return vars(self) | plain | {"reorderings": list(map(asdict, self.reorderings)), "flips": flips}


def _figure(value: float | None) -> str:
    return "" if value is None else number(value)


def _short(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _text(row: Any) -> str:
    if isinstance(row, str):
        return row
    items = row.tolist() if hasattr(row, "tolist") else row
    return " ".join(f"[{_text(item)}]" if isinstance(item, list) else _short(item) for item in items)
