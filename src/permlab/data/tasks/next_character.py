"""`task=text`: a language model of the characters of a text file."""

import os
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from permlab.data.files.formats.decoding import read_text
from permlab.data.lines import FileError
from permlab.data.protocol import DataSettings, Epoch, Splits, epoch_batches
from permlab.data.row_ids import RowIds, ids_of_snippets
from permlab.settings import check_limits, user_path
from permlab.spec import Batch, Spec

_TEST_SHARE = 0.1
_VALIDATION_SHARE = 0.02
_MAX_CHARACTERS = 2000  # only this many get ids of their own, since each costs an output at every position


class Text:
    """Predict the next character: `to b` gives `o be`. A row is a window of `length` characters.

    The last 10% of the file are for testing, and the 2% before those for validation.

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
        self.path = user_path(path)
        self.encoding = encoding
        self.length = length
        self.test_lengths = tuple(test_lengths)

    def splits(self, settings: DataSettings) -> Splits:
        """The vocabulary is that of the training text, and id 0 is any other character."""
        text, notes = read_text(self.path, self.encoding)
        test_start = int((1 - _TEST_SHARE) * len(text))
        training_end = test_start - max(self.length + 1, int(_VALIDATION_SHARE * len(text)))
        longest = max([self.length, *self.test_lengths])
        if len(text) - test_start <= longest:
            raise FileError(
                f"{self.path} has {len(text):,} characters, and its last tenth must hold more than {longest:,}: give "
                "more text, or lower task.length and task.test_lengths."
            )

        counts = np.bincount(_code_points(text[:training_end]))
        commonest = (-counts).argsort(kind="stable")[: min(_MAX_CHARACTERS, np.count_nonzero(counts))]
        characters = "".join(map(chr, np.sort(commonest)))
        if settings.preprocessing:
            characters = settings.preprocessing.encoding.get("characters", characters)

        training, validation, test = ids_of_text(text, characters).tensor_split([training_end, test_start])
        size = len(characters) + 1
        tested = windows_of_text(test, self.length, settings.test_rows)
        windows = max(1, len(training) // self.length - 1)
        draw_epoch = partial(_epoch, training, self.length, windows)
        return Splits(
            spec=Spec(
                outputs=size, max_length=self.length, vocab_size=size, per_element=True, causal=True, by_loss=True
            ),
            train=partial(epoch_batches, draw_epoch, windows, settings.batch_size, settings.order_seed),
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
                f"Read {self.path.name}: {len(text):,} characters. The first {training_end:,} are for training, and "
                f"hold {np.count_nonzero(counts):,} different ones. Of the last {len(test):,}, "
                f"{int(tested.valid.sum()):,} are tested (data.test_rows), and {(test == 0).float().mean():.2%} are "
                "outside the vocabulary.",
                *notes,
            ],
            encoding={"characters": characters},
        )


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4").view("<i4")


def ids_of_text(text: str, characters: str) -> Tensor:
    """Return the id of each character of `text`: its index in `characters` plus one, or 0 if it is not there."""
    table = np.zeros(0x110000, dtype=np.int16)
    table[_code_points(characters)] = np.arange(1, len(characters) + 1)
    return torch.from_numpy(table[_code_points(text)])


def _windows_at(ids: Tensor, length: int, starts: np.ndarray) -> Batch:
    indices = torch.from_numpy(starts)[:, None] + torch.arange(length + 1)
    window = ids[indices.clamp(max=len(ids) - 1)].long()
    return Batch(window[:, :-1], indices[:, 1:] < len(ids), window[:, 1:]).masked()


def windows_of_text(ids: Tensor, length: int, most: int) -> Batch:
    """Cut a text into windows that do not overlap. If there are more than `most`, take evenly spaced ones."""
    return _windows_at(ids, length, _window_starts(len(ids), length, most))


def ids_of_windows(text: str, length: int, most: int) -> RowIds:
    """Identify the rows that `windows_of_text` gives."""
    return ids_of_snippets(_code_points(text), _window_starts(len(text), length, most))


def _window_starts(characters: int, length: int, most: int) -> np.ndarray:
    count = -(-(characters - 1) // length)
    return np.arange(min(count, most)) * count // min(count, most) * length


def _epoch(ids: Tensor, length: int, windows: int, generator: np.random.Generator) -> Epoch:
    """Cut the text into windows at a random offset, and shuffle them."""
    starts = generator.permutation(windows) * length + generator.integers(min(length, len(ids) - length))
    return starts, partial(_windows_at, ids, length)
