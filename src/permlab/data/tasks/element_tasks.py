"""Synthetic tasks with a target for each element."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from permlab.data.protocol import DataSettings, Splits
from permlab.data.tasks.synthetic import SyntheticTask, TokenTask
from permlab.settings import check_limits
from permlab.spec import UNSCORED, Spec


class Rank(TokenTask):
    """How many elements are smaller? `7 2 9 2` gives `2 0 3 0`. Reordering the row only reorders the answer.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.Rank().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    @property
    def spec(self) -> Spec:
        return replace(super().spec, outputs=max([self.length, *self.test_lengths]), per_element=True)

    def label(self, inputs: Tensor) -> Tensor:
        return torch.searchsorted(inputs.sort(1).values, inputs.contiguous())


class Mirror(TokenTask):
    """Which token is at the mirrored position? `7 2 9 4` gives `4 9 2 7`.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.Mirror().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    @property
    def spec(self) -> Spec:
        return replace(super().spec, outputs=self.vocab_size, per_element=True)

    def label(self, inputs: Tensor) -> Tensor:
        return inputs.flip(1)


class _AnswerTask(TokenTask):
    """A question of `length`, followed by slots for the answer. They hold blanks, `_`, or the answer so far."""

    one_length_a_batch = True

    def __init__(
        self,
        length: int = 10,
        min_length: int | None = None,
        test_lengths: Sequence[int] = (),
        vocab_size: int = 10,
        answer: str = "slots",
    ) -> None:
        check_limits("task/shared/answered", answer=answer)
        self.is_fed = answer == "fed"
        super().__init__(length, min_length, test_lengths, vocab_size)

    def _names(self, *further: str) -> tuple[Sequence[str], Sequence[str]]:
        """Return the names of the input tokens and of the answers: the numbers, and then the `further` ones."""
        names = [*map(str, range(self.vocab_size)), *further]
        return names, names

    def _spec(self, outputs: int, tokens: int) -> Spec:
        longest = self.row_length(self.length)
        return Spec(outputs=outputs, max_length=longest, vocab_size=tokens, per_element=True, causal=self.is_fed)

    def _with_answer_slots(self, question: Tensor, answer: Tensor, blank: int) -> Tensor:
        earlier = answer[:, :-1] if self.is_fed else torch.full_like(answer[:, :-1], blank)
        return torch.cat([question, pad(earlier, (1, 0), value=blank)], 1)


class _Rewriting(_AnswerTask):
    """A task whose answer is as long as its question."""

    @property
    def spec(self) -> Spec:
        return self._spec(self.vocab_size, self.vocab_size + 1)

    def row_length(self, length: int) -> int:
        return 2 * length

    def token_names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._names("_")

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        question = super().draw(rows, length, generator)
        return self._with_answer_slots(question, self.rewritten(question), self.vocab_size)

    def label(self, inputs: Tensor) -> Tensor:
        question, _ = inputs.chunk(2, 1)
        return pad(self.rewritten(question), (question.shape[1], 0), value=UNSCORED)

    @abstractmethod
    def rewritten(self, question: Tensor) -> Tensor:
        """Return the answer to each row."""


class Copy(_Rewriting):
    """Write the row again at the blanks: `7 2 9 _ _ _`, or with the answer so far fed in, `7 2 9 _ 7 2`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.
        answer: "slots" for blanks at the positions of the answer, or "fed" for the answer so far.

    Example:
        >>> data.Copy().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    def rewritten(self, question: Tensor) -> Tensor:
        return question

    def coupling(self, indices: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """A symbol shares its position with the blank at which it is to be written."""
        return indices % (lengths // 2), indices // (lengths // 2)


class Reverse(_Rewriting):
    """Write the row backwards at the blanks: `7 2 9 _ _ _`, or fed `7 2 9 _ 9 2`, gives `9 2 7`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.
        answer: "slots" for blanks at the positions of the answer, or "fed" for the answer so far.

    Example:
        >>> data.Reverse().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    def rewritten(self, question: Tensor) -> Tensor:
        return question.flip(1)

    def coupling(self, indices: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """A symbol shares its position with the blank at which it is to be written."""
        return torch.minimum(indices, lengths - 1 - indices), indices // (lengths // 2)


class Sort(_Rewriting):
    """Write the row in rising order at the blanks: `7 2 9 _ _ _`, or fed `7 2 9 _ 2 7`, gives `2 7 9`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.
        answer: "slots" for blanks at the positions of the answer, or "fed" for the answer so far.

    Example:
        >>> data.Sort().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    def rewritten(self, question: Tensor) -> Tensor:
        return question.sort(1).values


class Addition(_AnswerTask):
    """Add two numbers of `length` digits, units first. 17 + 25 is `7 1 + 5 2 _ _ _ _`: `2 4 END`.

    The base is `vocab_size`. There is always a blank for a carry, or the row's length would give it away. Without
    a carry, the last blank is not scored.

    Args:
        length: The number of digits in the longest numbers.
        min_length: The fewest digits in training. By default all numbers have `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The base.
        answer: "slots" for blanks at the positions of the answer, or "fed" for the answer so far.

    Example:
        >>> data.Addition().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 33])
    """

    @property
    def spec(self) -> Spec:
        return self._spec(self.vocab_size + 1, self.vocab_size + 3)  # after the digits come END, + and the blank

    def row_length(self, length: int) -> int:
        return 3 * length + 3

    def token_names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._names("END", "+", "_")

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        question = super().draw(rows, 2 * length + 1, generator)
        question[:, length] = self.vocab_size + 1
        return self._with_answer_slots(question, self._sum(question), self.vocab_size + 2)

    def label(self, inputs: Tensor) -> Tensor:
        question = inputs[:, : 2 * (inputs.shape[1] // 3) - 1]
        return pad(self._sum(question), (question.shape[1], 0), value=UNSCORED)

    def coupling(self, indices: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Digits of one significance share a position, in both numbers and in the sum. + follows the first number."""
        digits = lengths // 3 - 1
        parts = (indices > digits).long() + (indices > 2 * digits).long()
        return indices - torch.where(parts == 2, 2 * digits + 1, parts * (digits + 1)), parts

    def _sum(self, question: Tensor) -> Tensor:
        length = question.shape[1] // 2
        base = self.vocab_size
        end = self.vocab_size
        digits = []
        carry = torch.zeros_like(question[:, 0])
        for column in (question[:, :length] + question[:, length + 1 :]).T:
            digits.append((column + carry) % base)
            carry = (column + carry) // base
        return torch.stack([*digits, torch.where(carry > 0, carry, end), torch.where(carry > 0, end, UNSCORED)], 1)


class Recall(_AnswerTask):
    """Give each key's value, after `length` pairs of them and the keys in another order (MQAR; Arora et al., 2023).

    `a 7 b 2 b a`, or fed `a 7 b 2 b 2 a 7`, gives `2` and `7` at the repeated keys. There are `vocab_size` values, and
    as many keys, or more if the longest row needs them.

    Args:
        length: The greatest number of pairs.
        min_length: The fewest pairs in training. By default all rows have `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different values.
        answer: "slots" for blanks at the positions of the answer, or "fed" for the answer so far.

    Example:
        >>> data.Recall().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 30])
    """

    @property
    def spec(self) -> Spec:
        return self._spec(self.vocab_size, self.vocab_size + self._keys)

    @property
    def _keys(self) -> int:
        return max(self.vocab_size, self.length, *self.test_lengths)

    def row_length(self, length: int) -> int:
        return (4 if self.is_fed else 3) * length

    def token_names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._names(*(f"k{key}" for key in range(self._keys)))

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        keys = self.vocab_size + torch.rand(rows, self._keys, generator=generator).argsort(1)[:, :length]
        pairs = torch.stack([keys, super().draw(rows, length, generator)], 2)  # (rows, length, 2)
        asked = pairs.take_along_dim(torch.rand(rows, length, 1, generator=generator).argsort(1), 1)
        return torch.cat([pairs.flatten(1), asked.flatten(1) if self.is_fed else asked[..., 0]], 1)

    def label(self, inputs: Tensor) -> Tensor:
        end = 2 * inputs.shape[1] // self.row_length(1)
        asked = slice(end, None, 2 if self.is_fed else 1)
        target = torch.full_like(inputs, UNSCORED)
        value_of_key = inputs.new_zeros(len(inputs), self.vocab_size + self._keys)
        target[:, asked] = value_of_key.scatter(1, inputs[:, :end:2], inputs[:, 1:end:2]).gather(1, inputs[:, asked])
        return target


WRITE, READ, IGNORE = range(2, 5)  # the ids of flip-flop's instructions, which follow those of the two bits


class FlipFlop(SyntheticTask):
    """At each read, give the bit that was last written: `w 1 i 0 r 1 w 0 r 0` gives `1` and `0` (Liu et al., 2023).

    A row is `length` pairs of an instruction and a bit. The first writes and the last reads. The others are to be
    ignored with probability `ignore`, or `test_ignore` in the test rows. The rest write or read equally often.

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
        self.ignore = ignore
        self.test_ignore = test_ignore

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
        instructions[:, 0] = WRITE
        instructions[:, -1] = READ
        bits = torch.where(instructions == READ, _last_written(instructions, bits), bits)
        return torch.stack([instructions, bits], 2).flatten(1)

    def label(self, inputs: Tensor) -> Tensor:
        instructions = inputs[:, ::2]
        bits = inputs[:, 1::2]
        target = torch.full_like(inputs, UNSCORED)
        target[:, ::2] = torch.where(instructions == READ, _last_written(instructions, bits), UNSCORED)
        return target

    def splits(self, settings: DataSettings) -> Splits:
        splits = super().splits(settings)
        if self.test_ignore is None:
            return splits
        task = copy.copy(self)
        task.ignore = self.test_ignore
        task.test_ignore = None
        shifted = task.splits(settings)
        return replace(splits, test=shifted.test, lengths=shifted.lengths)


def _last_written(instructions: Tensor, bits: Tensor) -> Tensor:
    indices = torch.arange(instructions.shape[1]) * (instructions == WRITE)
    return bits.gather(1, indices.cummax(1).values)
