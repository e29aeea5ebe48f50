"""`task=file`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from permlab.data.dataset import Dataset
from permlab.data.encoding import encode
from permlab.data.files.examples import Selection, dataset_of
from permlab.data.files.reading import read_table
from permlab.data.files.table import Column, Precedent, Reading
from permlab.data.splitting import sides_of
from permlab.data.task import DataSettings, Splits
from permlab.errors import SettingError
from permlab.limits import Limit

USUAL_SHARES = (0.7, 0.15, 0.15)


class FileTask:
    """Sequences and labels from a file of your own. The arguments are the `task.*` settings of `task=file`."""

    dataset: Dataset | None = None  # once it has been read

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        test_path: str | os.PathLike[str] | None = None,
        label: Column | None = None,
        input: Column | list[Column] | None = None,
        pair: list[Column] | None = None,
        group: Column | None = None,
        per_step: int = 1,
        tokens: str = "auto",
        split: Sequence[float] | Column = USUAL_SHARES,
        regression: bool | str = "auto",
        header: bool | str = "auto",
        encoding: str = "auto",
        delimiter: str = "auto",
        decimal: str = "auto",
        sheet: Column | None = None,
    ) -> None:
        three_shares = Limit(number=(0, 1e6), count=(2, 3))
        if not isinstance(split, int | str) and not (three_shares.allows(split) and all(split[:2])):
            raise SettingError(
                f"task.split={split} is not allowed: use shares for training, validation and test, such as "
                "[0.7,0.15,0.15], or a column that names each row's split."
            )
        side = split if isinstance(split, int | str) else None
        self._paths = [Path(each).expanduser() for each in (path, test_path) if each is not None]
        self.shares = USUAL_SHARES if isinstance(split, int | str) else (*split, 0.0)[:3]
        self._selection = Selection(
            label=label,
            input=input,
            pair=pair,
            group=group,
            side=side,
            per_step=per_step,
            tokens=tokens,
            regression=regression,
        )
        named = [
            name
            for each in (label, input, pair, group, side)
            for name in (each if isinstance(each, list | tuple) else [each])
        ]
        names = tuple(name for name in named if isinstance(name, str) and name.strip("-:0123456789"))
        self._reading = Reading(
            header=header, encoding=encoding, delimiter=delimiter, decimal=decimal, sheet=sheet, names=names
        )

    def read(self) -> Dataset:
        """The file's examples."""
        first = read_table(self._paths[0], self._reading)
        like = Precedent(first.names, len(first.columns), first.delimiter)
        tables = [first, *(read_table(path, replace(self._reading, like=like)) for path in self._paths[1:])]
        dataset = dataset_of(tables, self._selection)
        return replace(dataset, reading=dataset.reading | {"sheet": self._reading.sheet})

    def splits(self, settings: DataSettings) -> Splits:
        """Split the rows, which are read once. The vocabulary and the scaling come from the training rows alone."""
        self.dataset = self.dataset or self.read()
        return encode(self.dataset, sides_of(self.dataset, self.shares, settings.seed), settings)
