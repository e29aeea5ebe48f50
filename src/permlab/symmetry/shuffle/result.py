"""What a shuffle test found."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from permlab.phrases import counted, figure, with_interval
from permlab.runs.writing import OutputFile
from permlab.scoring.stretches import Stretch, WindowLoss, stretch_lines
from permlab.settings import user_path
from permlab.symmetry.shuffle.flips import Flip

_PRINTED_FLIPS, _FLIPS_ON_PAGE = 5, 200
_SCOPE = (
    "Relying on order is not the same as the data needing it: shuffled rows are unlike those that a model learned "
    "from, so it may lose much where a blind model would do as well. To learn whether the data need order, run "
    "`permlab ask FILE` or `permlab.order_matters(X, y)`."
)


@dataclass(frozen=True)
class Reordering:
    """How the model fares under one kind of reordering. The scores need labels."""

    name: str
    changed: float  # the share of answers that change
    score: float | None = None
    loss: float | None = None  # the drop in score
    interval: tuple[float, float] | None = None  # 95%, of the drop
    similarity: float | None = None  # for embeddings: the mean cosine to the row as it is


class Position(NamedTuple):
    """How a model that chooses treats one position. Intervals are at 95%, and None if there are too few rows."""

    share: float  # of all picks
    interval: tuple[float, float] | None
    fair_share: float  # what a model that ignores positions would give it
    bias: int  # 1 if the share is clearly above the fair one, −1 if clearly below, and otherwise 0
    accuracy: float | None  # when the right element is at this position
    accuracy_interval: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True, repr=False)
class ShuffleTest:
    """The result of `permlab.shuffle_test`. Figures that do not apply, such as scores without labels, are None.

    Example:
        >>> test = permlab.shuffle_test(lambda texts: ["a" in text for text in texts], ["a b", "c d"], [True, False])
        >>> test.score, test.loss, test.flips
        (1.0, 0.0, [])
    """

    output: str  # "classes", "value", "choice" or "embedding"
    rows: int
    model: str = ""  # its name
    moved: str = ""
    reading: str = ""  # how the outputs were read
    metric: str | None = None  # as in "accuracy", "AUROC" and "MAE"
    score: float | None = None
    chance: float | None = None  # the score of the best constant answer, or for a choice, of guessing
    reorderings: list[Reordering]  # the whole shuffle, the reversal, and shuffles within 1, 2, 4 ... positions
    bits: float | None = None  # for probabilities: how far shuffling raises the log loss, in bits per row
    bits_interval: tuple[float, float] | None = None
    drift: float | None = None  # for scores: the mean share of probability that shuffling moves to other classes
    where: list[Stretch] = field(default_factory=list)  # the costliest to reorder first: in bits if known
    loss_by_place: list[WindowLoss] = field(default_factory=list)  # for every window, in the same unit
    positions: list[Position] = field(default_factory=list)  # for a choice
    consistency: float | None = None  # for a choice: the share of rows whose pick is one item in every rotation
    vote_score: float | None = None  # for a choice: the accuracy of the item that most rotations pick
    similarity_between_rows: float | None = None  # for embeddings: the mean cosine of two different rows
    flips: list[Flip] = field(default_factory=list)
    is_steady: bool | None = None  # false if a row got another answer when asked again in the same order
    calls: int = 0
    caution: str = ""  # which rows the figures leave out
    notes: list[str] = field(default_factory=list)

    @property
    def shuffled_score(self) -> float | None:
        """The score on shuffled rows, or for a choice, over all rotations."""
        return self.reorderings[0].score

    @property
    def loss(self) -> float | None:
        """The drop from `score` to `shuffled_score`."""
        return self.reorderings[0].loss

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of that drop."""
        return self.reorderings[0].interval

    @property
    def changed(self) -> float:
        """The share of answers that a shuffle changes."""
        return self.reorderings[0].changed

    @property
    def similarity(self) -> float | None:
        """For embeddings, the mean cosine between a row's vector and its shuffled row's."""
        return self.reorderings[0].similarity

    @property
    def by_position(self) -> list[float] | None:
        """For a choice, the share of picks that each position gets."""
        return [each.share for each in self.positions] or None

    @property
    def accuracy_by_position(self) -> list[float | None] | None:
        """For a choice, the accuracy when the right element is at each position."""
        return [each.accuracy for each in self.positions] or None

    @property
    def sentence(self) -> str:
        """The finding in one sentence, and then the figures that back it."""
        sentences = {"choice": _about_choices, "embedding": _about_embeddings}.get(self.output, _about_answers)
        return " ".join(sentences(self))

    def table(self) -> list[list[str]]:
        """A line of headings, and one for each kind of reordering, or for a choice, each position."""
        if self.output == "embedding":
            lines = [[each.name, _figure(each.similarity)] for each in self.reorderings]
            return [["rows", "mean cosine"], *lines, ["another row", _figure(self.similarity_between_rows)]]
        if self.output == "choice":
            lines = [["position", "fair share", "share of picks", "95% interval", "accuracy", "95% interval"]]
            for position, (share, interval, fair, _, accuracy, accuracy_interval) in enumerate(self.positions):
                lines.append(
                    [
                        str(position),
                        _figure(fair),
                        _figure(share),
                        _range(interval),
                        _figure(accuracy),
                        _range(accuracy_interval),
                    ]
                )
            return lines if self.metric else [line[:4] for line in lines]
        lines = [["rows", "answers changed", self.metric or "", "drop", "95% interval of the drop"]]
        lines.append(["as they are", "", _figure(self.score), "", ""])
        for each in self.reorderings:
            lines.append(
                [each.name, f"{each.changed:.1%}", _figure(each.score), _figure(each.loss), _range(each.interval)]
            )
        return lines if self.metric else [line[:2] for line in (lines[0], *lines[2:])]

    @property
    def scope(self) -> str:
        return _SCOPE if self.metric and self.output != "choice" else ""

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
        count = f"Rows that change their answer in some order: {len(self.flips):,}. Positions count from 0."
        paragraphs = [
            [self.sentence, self.caution],
            [f"Model: {self.model}. Reordered: {self.moved}. {self.reading}".strip()],
            ["".join(map(str.ljust, line, widths)).rstrip() for line in table],
            stretch_lines(self.where, self.metric if self.bits is None else None),
            [count, *map(str, self.flips[:_PRINTED_FLIPS])] if self.flips else [],
            [*self.notes, self.scope],
        ]
        return "\n\n".join("\n".join(filter(None, lines)) for lines in paragraphs if any(lines))

    def _repr_html_(self) -> str:
        from permlab.report.shuffle_page import shuffle_page  # only a page needs matplotlib

        return shuffle_page(self, "shuffle_findings.html", _PRINTED_FLIPS)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a page that stands alone, and return its path."""
        from permlab.report.shuffle_page import shuffle_page

        page = OutputFile(user_path(path))
        page.write(shuffle_page(self, "shuffle.html", _FLIPS_ON_PAGE))
        return page.path

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data for JSON, with the rows of flips as texts."""
        derived = ("shuffled_score", "loss", "interval", "changed", "similarity", "by_position", "accuracy_by_position")
        return vars(self) | {
            **{name: getattr(self, name) for name in derived},
            "reorderings": list(map(asdict, self.reorderings)),
            "positions": [each._asdict() for each in self.positions],
            "flips": [flip.to_dict() for flip in self.flips],
        }


def _about_answers(test: ShuffleTest) -> list[str]:
    rows = counted(test.rows, "row")
    low, high = test.interval or (0, 0)
    change = f"the {test.metric} goes from {_figure(test.score)} to {_figure(test.shuffled_score)}"
    if low > 0:
        sentences = [f"The model relies on order: on shuffled rows, {change}."]
    elif high < 0:
        sentences = [f"The model scores better on shuffled rows: {change}."]
    elif test.metric and (test.flips or test.loss):
        sentences = [f"Shuffling makes no clear difference to the score: {change}."]
    else:
        sentences = []
    if test.flips and not test.changed:
        sentences.append(f"Shuffling changed no answer, but other reorderings did on {len(test.flips):,} of {rows}.")
    elif test.flips:
        sentences.append(f"Shuffling changes {test.changed:.1%} of the answers on {rows}.")
    else:
        but = ", but the model's probabilities move: it does see order" if test.drift else ""
        sentences.append(f"No reordering that was tried changed an answer on {rows}{but}.")
    if test.is_steady is False:
        sentences.append("But the model also changes its answers by itself.")
    if test.metric and (test.flips or test.loss):
        sentences.append(f"A constant answer gets {_figure(test.chance)}.")
    elif test.metric:
        sentences.append(f"The {test.metric} is {_figure(test.score)} in every order.")
    if test.bits and test.bits_interval:
        sentences.append(f"The log loss changes by {with_interval(test.bits, *test.bits_interval)}, in bits per row.")
    return sentences


def _about_choices(test: ShuffleTest) -> list[str]:
    rows = counted(test.rows, "row")
    biased = [
        (each.bias, abs(each.share - each.fair_share), index) for index, each in enumerate(test.positions) if each.bias
    ]
    if biased:
        bias, _, index = max(biased)
        position = test.positions[index]
        which = "the first position" if index == 0 else f"position {index}, counting from 0"
        sentences = [
            f"The model {'favours' if bias > 0 else 'avoids'} {which}: it gets {position.share:.0%} of the picks, "
            f"where {position.fair_share:.0%} would be fair."
        ]
    elif test.flips:
        sentences = [
            "No position is clearly favoured, but the pick varies, with the order or because the model samples."
        ]
    elif test.consistency != 1:
        sentences = ["No rotation changed the model's answer, but some rows got no pick."]
    else:
        sentences = [f"The model picks the same item in every rotation, on {rows}."]
    if test.consistency != 1:
        sentences.append(f"On {test.consistency:.0%} of the {rows}, it picks the same item in every rotation.")
    if test.metric:
        sentences.append(
            f"Its accuracy is {_figure(test.score)} in the given order, {_figure(test.shuffled_score)} over all "
            f"rotations and {_figure(test.vote_score)} by a vote over them. Guessing gets {_figure(test.chance)}."
        )
    return sentences


def _about_embeddings(test: ShuffleTest) -> list[str]:
    has_changed = any(each.changed for each in test.reorderings)
    if not has_changed and not test.is_steady:
        return ["The model's vectors vary by themselves, and no reordering changed them clearly more than that."]
    if not has_changed:
        return [f"The model does not see order: no reordering changed a vector on {counted(test.rows, 'row')}."]
    finding = f"The model sees order: shuffled rows have a mean cosine of {_figure(test.similarity)} to their originals"
    if test.similarity_between_rows is None:
        return [f"{finding}."]
    return [f"{finding}, where two different rows have {_figure(test.similarity_between_rows)}."]


def _figure(value: float | None) -> str:
    return "" if value is None else figure(value)


def _range(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(figure, interval or ()))
