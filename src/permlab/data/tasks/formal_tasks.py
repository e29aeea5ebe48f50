"""The formal-language tasks of Delétang et al. (2023). Each has questions in some symbols, and a rule to answer."""

import math
import random
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor

from permlab.data.tasks.synthetic import SyntheticTask
from permlab.spec import UNSCORED, Spec

BLANK = "_"
END = "."
_DIGITS = "01234"


class FormalTask(SyntheticTask):
    """A question with an answer of one symbol. A symbol's id is its index in `symbols`, or in `answers`."""

    one_length_a_batch = True
    symbols = answers = "01"

    def __init__(self, length: int = 20, min_length: int | None = None, test_lengths: Sequence[int] = ()) -> None:
        super().__init__(length, min_length or min(length, self.shortest), test_lengths)

    @property
    def spec(self) -> Spec:
        return Spec(outputs=len(self.answers), max_length=self.row_length(self.length), vocab_size=len(self.symbols))

    def token_names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.symbols, self.answers

    def question(self, length: int, source: random.Random) -> str:
        return "".join(source.choices(self.symbols.removesuffix(BLANK), k=length))

    @abstractmethod
    def answer(self, question: str) -> str:
        """Return the right answer."""

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        source = random.Random(int(torch.randint(2**62, (), generator=generator)))
        width = self.row_length(length)
        texts = (self.question(length, source).ljust(width, BLANK) for _ in range(rows))
        return torch.tensor([list(map(self.symbols.index, text)) for text in texts])

    def label(self, inputs: Tensor) -> Tensor:
        texts = ("".join(map(self.symbols.__getitem__, row)) for row in inputs.tolist())
        return torch.tensor(list(map(self._target, texts)))

    def _target(self, text: str) -> int | list[int]:
        return self.answers.index(self.answer(text))


class SlottedTask(FormalTask):
    """The question is followed by blanks, at which the answer is given. Those after its END are not scored."""

    symbols = "01" + BLANK

    @property
    def spec(self) -> Spec:
        return replace(super().spec, per_element=True)

    def _target(self, text: str) -> list[int]:
        question = text.rstrip(BLANK)
        target = [UNSCORED] * len(question) + list(map(self.answers.index, self.answer(question)))
        return target + [UNSCORED] * (len(text) - len(target))


def _random_bits(count: int, source: random.Random) -> str:
    return "".join(source.choices("01", k=count))


class EvenPairs(FormalTask):
    """Is the number of pairs `0 1` and `1 0` odd? That is so exactly if the first bit and the last differ.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.EvenPairs().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    def answer(self, question: str) -> str:
        return str(int(question[0] != question[-1]))


class CycleNavigation(FormalTask):
    """Where does a walk on a cycle of five end? The steps are −1, 0 and +1, so `+ + 0 - +` gives 2.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.CycleNavigation().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols = "-0+"
    answers = "01234"

    def answer(self, question: str) -> str:
        return str((question.count("+") - question.count("-")) % 5)


class MissingDuplicate(FormalTask):
    """A string of bits is written twice. Which bit is hidden? `1 0 0 1 ? 0` gives 0. An odd length is rounded down.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.MissingDuplicate().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols = "01?"
    shortest = 2

    def row_length(self, length: int) -> int:
        return length - length % 2

    def question(self, length: int, source: random.Random) -> str:
        twice = _random_bits(length // 2, source) * 2
        hidden = source.randrange(len(twice))
        return f"{twice[:hidden]}?{twice[hidden + 1 :]}"

    def answer(self, question: str) -> str:
        return question[question.index("?") - len(question) // 2]


class Duplicate(SlottedTask):
    """Write the bits twice at the blanks: `1 0 _ _ _ _` gives `1 0 1 0`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.Duplicate().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 60])
    """

    def row_length(self, length: int) -> int:
        return 3 * length

    def answer(self, question: str) -> str:
        return question * 2


class OddsFirst(SlottedTask):
    """Write the bits at positions 1, 3, 5 … and then those at 0, 2, 4 …: `0 1 0 1 1` gives `1 1 0 0 1`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.OddsFirst().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 40])
    """

    def row_length(self, length: int) -> int:
        return 2 * length

    def answer(self, question: str) -> str:
        return question[1::2] + question[::2]


class StackManipulation(SlottedTask):
    """A stack of bits, bottom first, and then pops and pushes. Write the final stack, top first, and END.

    `0 1 1 pop push0` gives `0 1 0 END`. A pop leaves an empty stack as it is.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.StackManipulation().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 41])
    """

    symbols = "01pab" + BLANK  # p pops, a pushes 0, and b pushes 1
    answers = "01" + END
    shortest = 2

    def row_length(self, length: int) -> int:
        return 2 * length + 1

    def question(self, length: int, source: random.Random) -> str:
        height = source.randrange(1, length)
        return _random_bits(height, source) + "".join(source.choices("pab", k=length - height))

    def answer(self, question: str) -> str:
        stack = ""
        for symbol in question.replace("a", "0").replace("b", "1"):
            stack = stack[1:] if symbol == "p" else symbol + stack
        return stack + END


def _expression(length: int, operators: str, source: random.Random) -> str:
    """Draw an expression of exactly `length` symbols, with brackets around every operation."""
    if length < 5:
        return ("{}", "-{}", "({})", "(-{})")[length - 1].format(source.choice(_DIGITS))
    first = source.randint(1, length - 4)
    left, right = (_expression(each, operators, source) for each in (first, length - 3 - first))
    return f"({left}{source.choice(operators)}{right})"


def _value(expression: str) -> int:
    """Evaluate an expression modulo 5. Each open bracket keeps its sum so far, and its current product."""
    outer: list[tuple[int, int]] = []
    total = 0
    product = 1
    follows_a_value = False
    for symbol in expression:
        if symbol in "+-" and follows_a_value:
            total = total + product
            product = 1
        if symbol == "-":
            product = -product
        elif symbol == "(":
            outer.append((total, product))
            total = 0
            product = 1
        elif symbol == ")":
            inner = total + product
            total, product = outer.pop()
            product = product * inner % 5
        elif symbol in _DIGITS:
            product = product * int(symbol) % 5
        follows_a_value = symbol == ")" or symbol in _DIGITS
    return (total + product) % 5


class ModularArithmetic(FormalTask):
    """The value modulo 5, where × binds first: `1 + 2 × 4` gives 4. An even length is rounded down.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.ModularArithmetic().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 19])
    """

    symbols = _DIGITS + "+-*"
    answers = _DIGITS

    def row_length(self, length: int) -> int:
        return length - 1 + length % 2

    def question(self, length: int, source: random.Random) -> str:
        return "".join(source.choice("+-*" if position % 2 else _DIGITS) for position in range(self.row_length(length)))

    def answer(self, question: str) -> str:
        return str(_value(question))


class BracketedArithmetic(FormalTask):
    """The value modulo 5 of a nested expression: `( ( 1 + 2 ) × - 4 )` gives 3.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.BracketedArithmetic().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols = _DIGITS + "+-*()"
    answers = _DIGITS

    def question(self, length: int, source: random.Random) -> str:
        return _expression(length, "+-*", source)

    def answer(self, question: str) -> str:
        return str(_value(question))


class SolveEquation(FormalTask):
    """Which digit is x, modulo 5? `( x - 4 ) = 2` gives 1. There are only + and −, so just one digit fits.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.SolveEquation().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols = _DIGITS + "+-()x="
    answers = _DIGITS
    shortest = 3

    def question(self, length: int, source: random.Random) -> str:
        expression = _expression(length - 2, "+-", source)
        hidden = source.choice([position for position, symbol in enumerate(expression) if symbol in _DIGITS])
        return f"{expression[:hidden]}x{expression[hidden + 1 :]}={_value(expression)}"

    def answer(self, question: str) -> str:
        expression, value = question.split("=")
        return next(digit for digit in _DIGITS if _value(expression.replace("x", digit)) == int(value))


class _BinaryOperation(SlottedTask):
    """An operation on two binary numbers, which divide the question's length between them at random."""

    answers = "01" + END
    shortest = 3

    def row_length(self, length: int) -> int:
        return 2 * length

    def question(self, length: int, source: random.Random) -> str:
        first = source.randint(1, length - 2)
        return _random_bits(first, source) + self.symbols[2] + _random_bits(length - 1 - first, source)

    def answer(self, question: str) -> str:
        numbers = [int(digits[::-1], 2) for digits in question.split(self.symbols[2])]
        return f"{math.prod(numbers) if '*' in question else sum(numbers):b}"[::-1] + END


class BinaryAddition(_BinaryOperation):
    """Add two binary numbers, units first. 2 + 3 is `0 1 + 1 1`, and gives `1 0 1 END`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.BinaryAddition().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 40])
    """

    symbols = "01+" + BLANK


class BinaryMultiplication(_BinaryOperation):
    """Multiply two binary numbers, units first. 2 × 3 is `0 1 × 1 1`, and gives `0 1 1 END`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.BinaryMultiplication().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 40])
    """

    symbols = "01*" + BLANK


class SquareRoot(SlottedTask):
    """The whole square root of n bits, highest first, in ⌈n/2⌉ bits: `1 0 1 0` gives `1 1`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default, the least that the task allows.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.SquareRoot().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 30])
    """

    def row_length(self, length: int) -> int:
        return length + (length + 1) // 2

    def answer(self, question: str) -> str:
        return f"{math.isqrt(int(question, 2)):0{(len(question) + 1) // 2}b}"
