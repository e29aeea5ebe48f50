"""The settings that say how to read data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from permlab.data.files.formats.hints import Hints
from permlab.data.lines import FileError
from permlab.phrases import those_that_apply
from permlab.settings import Limit, check_limits

USUAL_SHARES = (0.7, 0.15, 0.15)
Column = int | str
ColumnSetting = Column | list[Column] | None
_USUAL_RECENT = 32


@dataclass(kw_only=True, eq=False)
class FileSettings:
    """Each field is the `task.*` setting of its name."""

    label: Column | None = None
    input: ColumnSetting = None
    static: ColumnSetting = None
    pair: list[Column] | None = None
    group: ColumnSetting = None
    per_step: int = 1
    tokens: str = "auto"
    numbers: ColumnSetting = None
    categories: ColumnSetting = None
    split: Sequence[float] | Column = USUAL_SHARES
    regression: bool | str = "auto"
    label_pattern: str | None = None
    exact_labels: bool = False
    positive: str | int | bool | None = None
    header: bool | str = "auto"
    encoding: str = "auto"
    delimiter: str = "auto"
    decimal: str = "auto"
    sheet: Column | None = None
    sequence: ColumnSetting = None
    time: ColumnSetting = None
    time_format: str | None = None
    next: bool = False
    recent: int | None = None
    window: int | None = None
    horizon: int = 1
    holdout: str | None = None
    ties: str = "auto"
    dates: str = "auto"
    missing: str = "refuse"
    channels: str = "auto"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # such as np.int64(14)
                setattr(self, name, value.item())
        check_limits("task/file", **self.by_name())
        are_shares = Limit(number=(0, 1e6), count=(2, 3)).allows(self.split) and all(self.shares[:2])
        if self.side is None and not are_shares:
            raise FileError(
                f"task.split={self.split} is not allowed: use shares for training, validation and test, such as "
                "[0.7,0.15,0.15], or a column that names each row's split."
            )
        pattern = "%" if self.time_format is None else str(self.time_format)
        if "%" not in pattern or ("%p" in pattern and "%I" not in pattern):
            raise FileError(f"task.time_format={self.time_format} is no pattern like %d.%m.%Y, in which %p needs %I.")
        try:
            if self.label_pattern is not None and not re.compile(self.label_pattern).groups:
                raise re.error("it has no group in round brackets")
        except (re.error, TypeError) as error:
            raise FileError(f"task.label_pattern={self.label_pattern} cannot be used: {error}.") from error

    def by_name(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(FileSettings)}

    def check_together(self, is_log: bool, has_times: bool) -> None:
        """Refuse settings that conflict, once it is known whether a line is one element, and has a time."""
        orders_times = self.dates != "auto" or self.time_format or (self.ties == "file" and not is_log)
        divides_rows = self.per_step > 1 or self.channels != "auto" or self.tokens in ("words", "chars")
        conflicts = {
            "task.time needs task.sequence, which says whose event a line is, or task.window.": has_times
            and not is_log,
            "task.dates, task.time_format and task.ties need task.time.": orders_times and not has_times,
            "task.time_format says all that task.dates does: drop one.": self.time_format and self.dates != "auto",
            "task.pair goes with neither task.sequence nor task.next.": self.pair and (is_log or self.next),
            "With task.next each row labels itself, so drop task.label.": (
                self.next and self.label is not None and not is_log
            ),
            "task.window goes with none of task.next, task.recent and task.pair.": (
                self.window and (self.next or self.recent or self.pair)
            ),
            "task.pair gives two classes, so drop task.regression.": self.pair and self.regression is True,
            "task.horizon needs task.window.": self.horizon != 1 and not self.window,
            "task.holdout=last_event needs task.next or task.window, with task.horizon=1.": (
                self.holdout == "last_event" and (not self.cuts or self.horizon != 1)
            ),
            "task.holdout=last_event takes one event of each sequence, so drop the shares of task.split.": (
                self.holdout == "last_event" and self.shares != USUAL_SHARES
            ),
            "With task.sequence or task.window each line is one element, whose values task.input names: drop "
            "task.per_step, task.channels, and task.tokens=words or chars.": is_log and divides_rows,
        }
        if found := those_that_apply(conflicts):
            raise FileError(found[0])

    @property
    def cuts(self) -> bool:
        """Whether a sequence gives many examples."""
        return self.next or self.window is not None

    @property
    def side(self) -> Column | None:
        """The column that names each row's split."""
        return self.split if isinstance(self.split, int | str) else None

    @property
    def shares(self) -> tuple[float, ...]:
        """Of training, validation and test."""
        return USUAL_SHARES if isinstance(self.split, int | str) else (*self.split, 0.0)[:3]

    @property
    def most_elements(self) -> int | None:
        """How many of an example's latest elements are kept, if not all."""
        return self.window or self.recent or (_USUAL_RECENT if self.next else None)

    @property
    def hints(self) -> Hints:
        """For the reader of the file's format."""
        chosen = (self.label, self.input, self.static, self.pair, self.group, self.side, self.sequence, self.time)
        columns = (name for each in chosen for name in (each if isinstance(each, list | tuple) else [each]))
        names = tuple(name for name in columns if isinstance(name, str) and name.strip("-:0123456789"))
        return Hints(self.header, str(self.encoding), str(self.delimiter), self.sheet, names)
