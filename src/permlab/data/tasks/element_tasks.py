"""Tasks with a target for each element."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from permlab.data.tasks.synthetic import TokenTask
from permlab.settings import check_limits
from permlab.spec import UNSCORED, Spec


class Rank(TokenTask):
    """How many elements are smaller? `7 2 9 2` gives `2 0 3 0`. Reordering the row only reorders the answer.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.Rank().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    @property
    def spec(self) -> Spec:
        ranks = max([self.length, *self.test_lengths])
        return Spec(outputs=ranks, max_length=self.length, vocab_size=self.vocab_size, per_element=True)

    def label(self, inputs: Tensor) -> Tensor:
        return torch.searchsorted(inputs.sort(1).values, inputs.contiguous())


class Mirror(TokenTask):
    """What stands at the mirrored place? `7 2 9 4` gives `4 9 2 7`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.Mirror().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    @property
    def spec(self) -> Spec:
        return Spec(outputs=self.vocab_size, max_length=self.length, vocab_size=self.vocab_size, per_element=True)

    def label(self, inputs: Tensor) -> Tensor:
        return inputs.flip(1)


class _AnswerTask(TokenTask):
    """A question of `length`, then the answer's places. They hold a blank, `_`, or if fed, the answer so far."""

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
        """Of the inputs and of the answers: numbers, and then these."""
        return ([*map(str, range(self.vocab_size)), *further],) * 2

    def _spec(self, outputs: int, tokens: int) -> Spec:
        longest = self.row_length(self.length)
        return Spec(outputs=outputs, max_length=longest, vocab_size=tokens, per_element=True, causal=self.is_fed)

    def _with_places(self, question: Tensor, answer: Tensor, blank: int) -> Tensor:
        earlier = answer[:, :-1] if self.is_fed else torch.full_like(answer[:, :-1], blank)
        return torch.cat([question, pad(earlier, (1, 0), value=blank)], 1)


class _Rewriting(_AnswerTask):
    @property
    def spec(self) -> Spec:
        return self._spec(self.vocab_size, self.vocab_size + 1)

    def row_length(self, length: int) -> int:
        return 2 * length

    def token_names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._names("_")

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        question = super().draw(rows, length, generator)
        return self._with_places(question, self.rewritten(question), self.vocab_size)

    def label(self, inputs: Tensor) -> Tensor:
        question, _ = inputs.chunk(2, 1)
        return pad(self.rewritten(question), (question.shape[1], 0), value=UNSCORED)

    @abstractmethod
    def rewritten(self, question: Tensor) -> Tensor:
        """The answer to each row."""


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

    def coupling(self, places: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """A symbol shares its position with the place that is to give it."""
        return places % (lengths // 2), places // (lengths // 2)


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

    def coupling(self, places: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """A symbol shares its position with the place that is to give it."""
        return torch.minimum(places, lengths - 1 - places), places // (lengths // 2)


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

    The base is `vocab_size`. There is always a place for a carry, or the row's length would tell of it. Without one,
    the last place is not scored.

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
        return self._with_places(question, self._sum(question), self.vocab_size + 2)

    def label(self, inputs: Tensor) -> Tensor:
        question = inputs[:, : 2 * (inputs.shape[1] // 3) - 1]
        return pad(self._sum(question), (question.shape[1], 0), value=UNSCORED)

    def coupling(self, places: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Digits of one significance share a position, in both numbers and in the sum. + follows the first number."""
        digits = lengths // 3 - 1
        parts = (places > digits).long() + (places > 2 * digits).long()
        return places - torch.where(parts == 2, 2 * digits + 1, parts * (digits + 1)), parts

    def _sum(self, question: Tensor) -> Tensor:
        length, base, end = question.shape[1] // 2, self.vocab_size, self.vocab_size
        digits, carry = [], torch.zeros_like(question[:, 0])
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
        return self._spec(self.vocab_size, self.vocab_size + max([self.vocab_size, self.length, *self.test_lengths]))

    def row_length(self, length: int) -> int:
        return (4 if self.is_fed else 3) * length

    def token_names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._names(*(f"k{key}" for key in range(self.spec.sizes[0] - self.vocab_size)))

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        choices = (self.spec.vocab_size or 0) - self.vocab_size
        keys = self.vocab_size + torch.rand(rows, choices, generator=generator).argsort(1)[:, :length]
        pairs = torch.stack([keys, super().draw(rows, length, generator)], 2)  # (rows, length, 2)
        asked = pairs.take_along_dim(torch.rand(rows, length, 1, generator=generator).argsort(1), 1)
        return torch.cat([pairs.flatten(1), asked.flatten(1) if self.is_fed else asked[..., 0]], 1)

    def label(self, inputs: Tensor) -> Tensor:
        end = 2 * inputs.shape[1] // self.row_length(1)
        asked, target = slice(end, None, 2 if self.is_fed else 1), torch.full_like(inputs, UNSCORED)
        value_of_key = inputs.new_zeros(len(inputs), self.spec.vocab_size or 0)
        target[:, asked] = value_of_key.scatter(1, inputs[:, :end:2], inputs[:, 1:end:2]).gather(1, inputs[:, asked])
        return target
