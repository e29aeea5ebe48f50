"""The result of a shuffle test, and how it is put into words."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from permlab.phrases import as_text, counted, figure, with_interval
from permlab.runs.writing import OutputFile
from permlab.scoring.stretches import Stretch, WindowLoss, stretch_lines
from permlab.settings import user_path
from permlab.symmetry.shuffle.findings import Flip, PositionBias, Reordering

_PRINTED_FLIPS = 5
_FLIPS_ON_PAGE = 200
_SCOPE = (
    "This shows what the model relies on, and not what the data need. Shuffled rows are unlike its training rows, so "
    "its score may drop even where a model that ignores order would do as well. To learn whether the data need order, "
    "run `permlab ask FILE` or `permlab.order_matters(X, y)`."
)


@dataclass(frozen=True, kw_only=True, repr=False)
class ShuffleTest:
    """The result of `permlab.shuffle_test`. Print it, show it in a notebook, or write a page with `save`.

    A figure that does not apply, such as a score without labels, is None. The main figures are the properties
    `shuffled_score`, `loss` (the drop in score), `interval` and `changed`, and `sentence` states the finding.

    Attributes:
        output: What the model returns: "classes", "value", "choice" or "embedding".
        rows: The number of rows that were tested.
        model: The model's name.
        moved: What was reordered and what was kept in place, in words.
        reading: How the model's outputs were interpreted, in words.
        metric: The metric's name, such as "accuracy", "AUROC" or "MAE".
        score: The metric on the rows in their given order.
        chance: The score of the best constant answer, or for a choice, of guessing.
        reorderings: A `Reordering` for the full shuffle, the reversal, and shuffles that move elements at most 1, 2,
            4 ... positions. For a choice, there is one for all rotations.
        bits: How far shuffling raises the log loss, in bits per row. It needs labels and probabilities.
        bits_interval: The 95% interval of `bits`.
        drift: For scores of classes, the mean share of probability that shuffling moves to other classes.
        where: The windows of positions whose shuffling clearly lowers the score, as (first, last, loss), with the
            largest drop first. The drop is in bits if `bits` is known, and otherwise in the metric.
        loss_by_place: The drop for every window, in the same unit, as (first, last, loss, low, high).
        positions: For a choice, a `PositionBias` for each position.
        consistency: For a choice, the share of rows whose pick is the same item in every rotation.
        vote_score: For a choice, the accuracy of the item that most rotations pick.
        similarity_between_rows: For embeddings, the mean cosine between the vectors of two different rows.
        flips: A `Flip` for each row whose answer changed in some order.
        is_steady: False if a row got another answer when it was asked again in the same order.
        calls: How often the model was called.
        caution: For `permlab audit --data`, which rows were left out, or what could not be checked.
        notes: Further sentences about how the test went.

    Example:
        >>> test = permlab.shuffle_test(lambda texts: ["a" in text for text in texts], ["a b", "c d"], [True, False])
        >>> test.score, test.loss, test.flips
        (1.0, 0.0, [])
    """

    output: str
    rows: int
    model: str = ""
    moved: str = ""
    reading: str = ""
    metric: str | None = None
    score: float | None = None
    chance: float | None = None
    reorderings: list[Reordering]
    bits: float | None = None
    bits_interval: tuple[float, float] | None = None
    drift: float | None = None
    where: list[Stretch] = field(default_factory=list)
    loss_by_place: list[WindowLoss] = field(default_factory=list)
    positions: list[PositionBias] = field(default_factory=list)
    consistency: float | None = None
    vote_score: float | None = None
    similarity_between_rows: float | None = None
    flips: list[Flip] = field(default_factory=list)
    is_steady: bool | None = None
    calls: int = 0
    caution: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def shuffled_score(self) -> float | None:
        """The score on shuffled rows, or for a choice, over all rotations."""
        return self.reorderings[0].score

    @property
    def loss(self) -> float | None:
        """The drop from `score` to `shuffled_score`. It is positive if the score gets worse."""
        return self.reorderings[0].loss

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the drop in score."""
        return self.reorderings[0].interval

    @property
    def changed(self) -> float:
        """The share of answers that a shuffle changes."""
        return self.reorderings[0].changed

    @property
    def similarity(self) -> float | None:
        """For embeddings, the mean cosine between a row's vector and that of the shuffled row."""
        return self.reorderings[0].similarity

    @property
    def by_position(self) -> list[float] | None:
        """For a choice, the share of picks that each position gets."""
        return [position.share for position in self.positions] or None

    @property
    def accuracy_by_position(self) -> list[float | None] | None:
        """For a choice, the accuracy when the right element is at each position."""
        return [position.accuracy for position in self.positions] or None

    @property
    def sentence(self) -> str:
        """The finding in one sentence, followed by the figures that support it."""
        if self.output == "embedding":
            return _about_embeddings(self)
        return " ".join(_about_choices(self) if self.positions else _about_answers(self))

    @property
    def scope(self) -> str:
        """A reminder of what a drop in score does not show. It is empty if there is no such drop."""
        return _SCOPE if self.loss and not self.positions else ""

    def table(self) -> list[list[str]]:
        """Return a line of headings, and then a line for each kind of reordering, or for a choice, each position."""
        lines: list[list[Any]]
        if self.positions:
            lines = [["position", "fair share", "share of picks", "95% interval", "accuracy", "95% interval"]]
            for index, (share, interval, fair_share, _, accuracy, accuracy_interval) in enumerate(self.positions):
                lines.append([str(index), fair_share, share, interval, accuracy, accuracy_interval])
            lines = lines if self.metric else [line[:4] for line in lines]
        elif self.output == "embedding":
            lines = [[each.name, each.similarity] for each in self.reorderings]
            lines = [["rows", "mean cosine"], *lines, ["another row", self.similarity_between_rows]]
        else:
            headings = ["rows", "answers changed", self.metric, "drop", "95% interval of the drop"]
            lines = [
                [each.name, f"{each.changed:.1%}", each.score, each.loss, each.interval] for each in self.reorderings
            ]
            if self.metric:
                lines = [headings, ["as given", "", self.score, "", ""], *lines]
            else:
                lines = [line[:2] for line in [headings, *lines]]
        return [list(map(_text, line)) for line in lines]

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
        flips_heading = f"Rows whose answer changes in some order: {len(self.flips):,}. Positions count from 0."
        paragraphs = [
            [self.sentence, self.caution],
            [f"Model: {self.model}. Reordered: {self.moved}. {self.reading}".strip()],
            ["".join(map(str.ljust, line, widths)).rstrip() for line in table],
            stretch_lines(self.where, self.metric if self.bits is None else None),
            [flips_heading, *map(str, self.flips[:_PRINTED_FLIPS])] if self.flips else [],
            [*self.notes, self.scope],
        ]
        return "\n\n".join("\n".join(filter(None, lines)) for lines in paragraphs if any(lines))

    def _repr_html_(self) -> str:
        return self._page("shuffle_findings.html", _PRINTED_FLIPS)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result as a self-contained HTML page, and return its path."""
        page = OutputFile(user_path(path))
        page.write(self._page("shuffle.html", _FLIPS_ON_PAGE))
        return page.path

    def _page(self, template: str, most_flips: int) -> str:
        """Render the test with `template`, which is the whole page or the part of it that a notebook shows."""
        # These import matplotlib, which only a page needs.
        from permlab.report.drawing import drops_picture, styled
        from permlab.report.pages import render
        from permlab.symmetry.shuffle import charts

        with styled():
            if self.positions:
                main_chart = charts.picks(self.positions, self.chance)
            elif self.output == "embedding":
                main_chart = charts.similarities(self.reorderings, self.similarity_between_rows)
            elif self.score is None:
                main_chart = charts.changes(self.reorderings)
            else:
                main_chart = charts.scores(self.reorderings, self.score, str(self.metric), self.chance)
            window_chart = None
            # A line that is flat at zero would suggest that order has no effect, but larger reorderings may have one.
            if any(window.loss for window in self.loss_by_place):
                unit = str(self.metric) if self.bits is None else "bits per row"
                window_chart = drops_picture(self.loss_by_place, self.where, unit)
        flips = self.flips[:most_flips]
        return render(template, test=self, flips=flips, main_chart=main_chart, window_chart=window_chart, text=as_text)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data for JSON. The rows in `flips` become texts."""
        derived = ("shuffled_score", "loss", "interval", "changed", "similarity", "by_position", "accuracy_by_position")
        return vars(self) | {
            **{name: getattr(self, name) for name in derived},
            "reorderings": list(map(asdict, self.reorderings)),
            "positions": [position._asdict() for position in self.positions],
            "flips": [flip.to_dict() for flip in self.flips],
        }


def _text(value: str | float | tuple[float, float] | None) -> str:
    """Format a number or an interval. None becomes an empty text."""
    if value is None or isinstance(value, str):
        return value or ""
    return " to ".join(map(figure, np.ravel(value)))


def _about_answers(test: ShuffleTest) -> list[str]:
    rows = counted(test.rows, "row")
    metric = test.metric
    score = _text(test.score)
    low, high = test.interval or (0, 0)
    change = f"the {metric} goes from {score} to {_text(test.shuffled_score)}"
    score_may_vary = metric and (test.flips or test.loss)

    sentences = []
    if low > 0:
        sentences.append(f"The model relies on order: on shuffled rows, {change}.")
    elif high < 0:
        sentences.append(f"The model scores better on shuffled rows: {change}.")
    elif score_may_vary:
        sentences.append(f"Shuffling makes no clear difference to the score: {change}.")

    if test.changed:
        sentences.append(f"Shuffling changes {test.changed:.1%} of the answers on {rows}.")
    elif test.flips:
        sentences.append(f"Shuffling changed no answer, but other reorderings did on {len(test.flips):,} of {rows}.")
    else:
        exception = ", but the model's probabilities move, so it does see order" if test.drift else ""
        sentences.append(f"No reordering that was tried changed an answer on {rows}{exception}.")
    if test.is_steady is False:
        sentences.append("But the model also changes its answers by itself, with no reordering.")

    if score_may_vary:
        sentences.append(f"A constant answer gets {_text(test.chance)}.")
    elif metric:
        sentences.append(f"The {metric} is {score} in every order.")
    if test.bits and test.bits_interval:
        sentences.append(f"In bits per row, the log loss changes by {with_interval(test.bits, *test.bits_interval)}.")
    return sentences


def _about_choices(test: ShuffleTest) -> list[str]:
    rows = counted(test.rows, "row")
    is_consistent = test.consistency == 1
    biased = [
        (position.bias, abs(position.share - position.fair_share), index, position)
        for index, position in enumerate(test.positions)
        if position.bias
    ]
    if biased:
        bias, _, index, position = max(biased)  # a favoured position comes before an avoided one
        which = f"position {index}, counting from 0" if index else "the first position"
        finding = (
            f"The model {'favours' if bias > 0 else 'avoids'} {which}: it gets {position.share:.0%} of the picks, "
            f"where {position.fair_share:.0%} would be fair."
        )
    elif test.flips:
        finding = "No position is clearly favoured, but the pick varies, with the order or because the model samples."
    elif is_consistent:
        finding = f"The model picks the same item in every rotation, on {rows}."
    else:
        finding = "No rotation changed the model's answer, but some rows got no pick."

    sentences = [finding]
    if not is_consistent:
        sentences.append(f"On {test.consistency:.0%} of the {rows}, it picks the same item in every rotation.")
    if test.metric:
        sentences.append(
            f"Its accuracy is {_text(test.score)} in the given order, {_text(test.shuffled_score)} over all rotations "
            f"and {_text(test.vote_score)} by a vote among them. Guessing gets {_text(test.chance)}."
        )
    return sentences


def _about_embeddings(test: ShuffleTest) -> str:
    if any(reordering.changed for reordering in test.reorderings):
        between_rows = _text(test.similarity_between_rows)
        comparison = f", while two different rows have {between_rows}" if between_rows else ""
        return (
            f"The model sees order: shuffled rows have a mean cosine of {_text(test.similarity)} to their "
            f"originals{comparison}."
        )
    if test.is_steady:
        return f"The model does not see order: no reordering changed a vector on {counted(test.rows, 'row')}."
    return "The model's vectors vary by themselves, and no reordering changed them clearly more than that."
