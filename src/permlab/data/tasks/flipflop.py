"""Flip-flop: remembering one bit across distractions."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor

from permlab.data.tasks.protocol import DataSettings, Splits
from permlab.data.tasks.synthetic import SyntheticTask
from permlab.settings import check_limits
from permlab.spec import UNSCORED, Spec

WRITE, READ, IGNORE = 2, 3, 4  # after the two bits


class FlipFlop(SyntheticTask):
    """At each read, give the bit that was last written: `w 1 i 0 r 1 w 0 r 0` gives `1` and `0` (Liu et al., 2023).

    A row is `length` pairs of an instruction and a bit. The first writes and the last reads. The others are to be
    ignored with the chance `ignore`, or `test_ignore` in the test rows, and else write or read alike.

    Args:
        length: The greatest number of pairs.
        min_length: The fewest pairs in training. By default all rows have `length`.
        test_lengths: Further lengths to test at.
        ignore: The probability of an instruction to ignore.
        test_ignore: The same in the test rows. By default it is `ignore`.

    Example:
        >>> data.FlipFlop().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 64])
    """

    one_length_a_batch = True
    shortest = 2

    def __init__(
        self,
        length: int = 32,
        min_length: int | None = None,
        test_lengths: Sequence[int] = (),
        ignore: float = 0.8,
        test_ignore: float | None = None,
    ) -> None:
        super().__init__(length, min_length, test_lengths)
        check_limits("task/flipflop", ignore=ignore, test_ignore=test_ignore)
        self.ignore, self.test_ignore = ignore, test_ignore

    @property
    def spec(self) -> Spec:
        return Spec(outputs=2, max_length=2 * self.length, vocab_size=5, per_element=True, causal=True)

    def row_length(self, length: int) -> int:
        return 2 * length

    def token_names(self) -> tuple[Sequence[str], Sequence[str]]:
        return "01wri", "01"

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        bits, write_or_read = torch.randint(2, (2, rows, length), generator=generator)
        is_ignored = torch.rand(rows, length, generator=generator) < self.ignore
        instructions = torch.where(is_ignored, IGNORE, WRITE + write_or_read)
        instructions[:, 0], instructions[:, -1] = WRITE, READ
        bits = torch.where(instructions == READ, _last_written(instructions, bits), bits)
        return torch.stack([instructions, bits], 2).flatten(1)

    def label(self, inputs: Tensor) -> Tensor:
        instructions, bits, target = inputs[:, ::2], inputs[:, 1::2], torch.full_like(inputs, UNSCORED)
        target[:, ::2] = torch.where(instructions == READ, _last_written(instructions, bits), UNSCORED)
        return target

    def splits(self, settings: DataSettings) -> Splits:
        splits = super().splits(settings)
        if self.test_ignore is None:
            return splits
        task = copy.copy(self)
        task.ignore, task.test_ignore = self.test_ignore, None
        shifted = task.splits(settings)
        return replace(splits, test=shifted.test, lengths=shifted.lengths)


def _last_written(instructions: Tensor, bits: Tensor) -> Tensor:
    places = torch.arange(instructions.shape[1]) * (instructions == WRITE)
    return bits.gather(1, places.cummax(1).values)
