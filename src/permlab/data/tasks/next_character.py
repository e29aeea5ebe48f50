"""`task=text`."""

import itertools
import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from permlab.data.files.formats.decoding import read_text
from permlab.data.lines import FileError
from permlab.data.row_ids import RowIds, ids_of_snippets
from permlab.data.tasks.protocol import DataSettings, Splits
from permlab.seeds import derive_seed
from permlab.settings import check_limits, user_path
from permlab.spec import Batch, Spec

_TEST_SHARE, _VALIDATION_SHARE = 0.1, 0.02
_MOST_CHARACTERS = 2000  # that have an id of their own; each costs an output at every place


class Text:
    """Predict the next character: `to b` gives `o be`. A row is a window of `length` characters.

    The last tenth of the file is the test text, and the fiftieth before it is for validation.

    Args:
        path: A text file.
        length: The number of characters in a row.
        test_lengths: Further lengths to test at.
        encoding: The file's encoding, or "auto".

    Example:
        >>> splits = data.Text("README.md", length=32).splits(data.DataSettings())
        >>> splits.spec.max_length
        32
    """

    def __init__(
        self, path: str | os.PathLike[str], length: int = 64, test_lengths: Sequence[int] = (), encoding: str = "auto"
    ) -> None:
        check_limits("task/text", length=length, test_lengths=test_lengths)
        self.path, self.encoding = user_path(path), encoding
        self.length, self.test_lengths = length, tuple(test_lengths)

    def splits(self, settings: DataSettings) -> Splits:
        """The vocabulary is that of the training text, and id 0 is any other character."""
        text, notes = read_text(self.path, self.encoding)
        test_start = int((1 - _TEST_SHARE) * len(text))
        training_end = test_start - max(self.length + 1, int(_VALIDATION_SHARE * len(text)))
        if len(text) - test_start <= (longest := max([self.length, *self.test_lengths])):
            raise FileError(
                f"{self.path} has {len(text):,} characters, and its last tenth must hold more than {longest:,}: give "
                "more text, or lower task.length and task.test_lengths."
            )
        counts = np.bincount(_code_points(text[:training_end]))
        commonest = (-counts).argsort(kind="stable")[: min(_MOST_CHARACTERS, np.count_nonzero(counts))]
        characters = "".join(map(chr, np.sort(commonest)))
        characters = settings.like.encoding.get("characters", characters) if settings.like else characters
        training, validation, test = ids_of_text(text, characters).tensor_split([training_end, test_start])
        size, tested = len(characters) + 1, windows_of_text(test, self.length, settings.test_rows)
        return Splits(
            spec=Spec(
                outputs=size, max_length=self.length, vocab_size=size, per_element=True, causal=True, by_loss=True
            ),
            train=partial(_training_batches, training, self.length, settings),
            train_rows=len(training) // self.length,
            validation=[windows_of_text(validation, self.length, settings.validation_rows)],
            test=[tested],
            lengths={length: [windows_of_text(test, length, settings.length_rows)] for length in self.test_lengths},
            row_ids=[
                ids_of_snippets(_code_points(text[:training_end])),
                ids_of_windows(text[training_end:test_start], self.length, settings.validation_rows),
                ids_of_windows(text[test_start:], self.length, settings.test_rows),
            ],
            details={"characters": len(text)},
            notes=[
                f"Read {self.path.name}: {len(text):,} characters, of which the first {training_end:,} are for "
                f"training and hold {np.count_nonzero(counts):,} different ones. Tested on {int(tested.valid.sum()):,} "
                f"of the last {len(test):,} (data.test_rows), of which {(test == 0).float().mean():.2%} have no id.",
                *notes,
            ],
            encoding={"characters": characters},
        )


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4").view("<i4")


def ids_of_text(text: str, characters: str) -> Tensor:
    table = np.zeros(0x110000, dtype=np.int16)
    table[_code_points(characters)] = np.arange(1, len(characters) + 1)
    return torch.from_numpy(table[_code_points(text)])


def _rows_at(ids: Tensor, starts: Tensor, length: int) -> Batch:
    places = starts[:, None] + torch.arange(length + 1)
    window = ids[places.clamp(max=len(ids) - 1)].long()
    return Batch(window[:, :-1], places[:, 1:] < len(ids), window[:, 1:]).masked()


def windows_of_text(ids: Tensor, length: int, most: int) -> Batch:
    """Side by side, so that each character is scored once. If there are too many, from all over the text."""
    return _rows_at(ids, torch.from_numpy(_window_starts(len(ids), length, most)), length)


def ids_of_windows(text: str, length: int, most: int) -> RowIds:
    """Identify the rows that `windows_of_text` gives."""
    return ids_of_snippets(_code_points(text), _window_starts(len(text), length, most))


def _window_starts(characters: int, length: int, most: int) -> np.ndarray:
    count = -(-(characters - 1) // length)
    return np.arange(min(count, most)) * count // min(count, most) * length


def _training_batches(ids: Tensor, length: int, settings: DataSettings, step: int) -> Iterator[Batch]:
    """Pass after pass over the text, each cut into windows at an offset of its own and shuffled."""
    windows = max(1, (len(ids) - length) // length)
    per_pass = -(-windows // settings.batch_size)
    for number in itertools.count(step // per_pass):
        source = np.random.default_rng(derive_seed(settings.order_seed, "order", number))
        starts = source.permutation(windows) * length + source.integers(min(length, len(ids) - length))
        for chosen in np.resize(starts, (per_pass, settings.batch_size))[max(0, step - number * per_pass) :]:
            yield _rows_at(ids, torch.from_numpy(chosen), length)
