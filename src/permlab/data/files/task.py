"""`task=file`."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from permlab.data.files.examples import Examples, Selection, read_examples
from permlab.data.files.reading import read_table
from permlab.data.files.sequences import Sequences
from permlab.data.files.splitting import TEST, TRAINING, VALIDATION, linked_groups, strata_of, stratified_sides
from permlab.data.files.summary import describe_data
from permlab.data.files.table import Column, FileError, Precedent, Reading
from permlab.data.files.vocabulary import ids_of, spec_of, vocabulary_of
from permlab.data.task import DataSettings, Splits
from permlab.limits import check_limits
from permlab.seeds import derive_seed
from permlab.spec import Batch

_USUAL_SHARES = (0.7, 0.15, 0.15)
_DROPPED = -1


class FileTask:
    """Sequences and labels from a file of your own. The arguments are the `task.*` settings of `task=file`."""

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
        split: Sequence[float] | Column = _USUAL_SHARES,
        regression: bool | str = "auto",
        header: bool | str = "auto",
        encoding: str = "auto",
        delimiter: str = "auto",
        decimal: str = "auto",
        sheet: Column | None = None,
    ) -> None:
        chosen = {
            "per_step": per_step,
            "tokens": tokens,
            "regression": regression,
            "header": header,
            "decimal": decimal,
        }
        check_limits({f"task.{name}": value for name, value in (chosen | {"split": split}).items()})
        side = split if isinstance(split, int | str) else None
        self._paths = [Path(each).expanduser() for each in (path, test_path) if each is not None]
        self._shares = _USUAL_SHARES if isinstance(split, int | str) else (*split, 0.0)[:3]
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

    def splits(self, settings: DataSettings) -> Splits:
        """Read and split the rows. The vocabulary and the scaling come from the training rows alone."""
        first = read_table(self._paths[0], self._reading)
        like = Precedent(first.names, len(first.columns), first.delimiter)
        tables = [first, *(read_table(path, replace(self._reading, like=like)) for path in self._paths[1:])]
        examples = read_examples(tables, self._selection)
        sequences, targets, tokens = examples.sequences, examples.targets, list(examples.extractor.codes)
        if sequences.lengths.max() < 2:
            raise FileError(
                f"{self._paths[0]}: every sequence has one element, so there is no order. Check task.input and "
                "task.tokens."
            )
        groups = linked_groups(len(targets), [sequences.contents(), *examples.links])
        sides = self._sides(examples, groups, settings.seed, tables[-1].notes)
        training, validation, test = splits = [np.flatnonzero(sides == side) for side in (TRAINING, VALIDATION, TEST)]
        vocabulary = None
        if examples.extractor.layout.tokens != "numbers":
            vocabulary = vocabulary_of(sequences.elements_of(training), tokens)
            sequences = Sequences(ids_of(sequences.elements, tokens, vocabulary), sequences.lengths)
        spec = spec_of(sequences, examples, training, vocabulary)
        test_pieces = sequences.by_length(test)
        return Splits(
            spec=spec,
            train=partial(_training_batches, sequences, targets, training, settings),
            train_rows=len(training),
            validation=[sequences.batch(piece, targets) for piece in sequences.by_length(validation)],
            test=[sequences.batch(piece, targets) for piece in test_pieces],
            test_groups=torch.from_numpy(groups[np.concatenate(test_pieces)]),
            details={
                "rows": len(targets),
                "dropped_rows": int((sides == _DROPPED).sum()),
                "classes": examples.classes,
                "tokens": examples.extractor.layout.tokens,
                "lengths": [int(sequences.lengths.min()), spec.max_length],
            },
            notes=list(describe_data(tables, examples, sequences, spec, splits)),
            encoding={
                "layout": asdict(examples.extractor.layout),
                "names": like.names,
                "width": like.width,
                "delimiter": like.delimiter,
                "sheet": self._reading.sheet,
                "inputs": examples.columns.inputs,
                "label": examples.columns.label,
                "decimal": first.decimal,
                "vocabulary": vocabulary,
                "classes": examples.classes,
            },
        )

    def _sides(self, examples: Examples, groups: np.ndarray, seed: int, notes: list[str]) -> np.ndarray:
        """Keep the sides that the files give, and cut those that are lacking from the training rows."""
        sides = examples.sides.copy()
        latest = np.zeros(groups.max() + 1, dtype=sides.dtype)
        np.maximum.at(latest, groups, sides)
        sides[sides < latest[groups]] = _DROPPED
        if dropped := (sides == _DROPPED).sum():
            notes.append(
                f"Left out {dropped:,} examples whose sequence or group is also among the test or validation rows."
            )
        if related := len(groups) - groups.max() - 1:
            notes.append(
                f"{related:,} examples repeat another's sequence, pair or group, and stay on its side of the split."
            )
        free = np.flatnonzero(sides == TRAINING)
        shares = np.array([share * (side == TRAINING or side not in sides) for side, share in enumerate(self._shares)])
        if len(free):
            strata = strata_of(examples.targets[free])
            sides[free] = stratified_sides(
                groups[free], strata, (shares / shares.sum()).tolist(), derive_seed(seed, "split")
            )
        for side, name in ((TRAINING, "training"), (VALIDATION, "validation"), (TEST, "test")):
            if side not in sides:
                raise FileError(
                    f"{self._paths[0]} leaves no {name} rows, as it has {groups.max() + 1} different sequences "
                    "or groups "
                    f"and {dropped} that are also test rows: add rows, or check task.group, task.split and "
                    "task.test_path."
                )
        return sides


def _training_batches(
    sequences: Sequences, targets: np.ndarray, rows: np.ndarray, settings: DataSettings, step: int
) -> Iterator[Batch]:
    """Pass after pass over the rows, each in an order of its own. Its last batch is filled from its first rows."""
    size = min(settings.batch_size, len(rows))
    per_pass = -(-len(rows) // size)
    for number in itertools.count(step // per_pass):
        order = np.random.default_rng(derive_seed(settings.order_seed, "order", number)).permutation(rows)
        for chosen in np.resize(order, (per_pass, size))[max(0, step - number * per_pass) :]:
            yield sequences.batch(chosen, targets)
