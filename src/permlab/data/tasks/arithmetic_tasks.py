"""The tasks of Delétang et al. (2023) on numbers."""

import math
import random

from permlab.data.tasks.formal import BLANK, END, FormalTask, SlottedTask, bits

_DIGITS = "01234"


def _expression(length: int, operators: str, source: random.Random) -> str:
    """Of just that many symbols, with brackets round every operation."""
    if length < 5:
        return ("{}", "-{}", "({})", "(-{})")[length - 1].format(source.choice(_DIGITS))
    first = source.randint(1, length - 4)
    left, right = (_expression(each, operators, source) for each in (first, length - 3 - first))
    return f"({left}{source.choice(operators)}{right})"


def _value(expression: str) -> int:
    """Modulo 5. Each open bracket keeps its sum so far and the product that is being formed."""
    outer, total, product, follows_a_value = list[tuple[int, int]](), 0, 1, False
    for symbol in expression:
        if symbol in "+-" and follows_a_value:
            total, product = total + product, 1
        if symbol == "-":
            product = -product
        elif symbol == "(":
            outer.append((total, product))
            total, product = 0, 1
        elif symbol == ")":
            inner, (total, product) = total + product, outer.pop()
            product = product * inner % 5
        elif symbol in _DIGITS:
            product = product * int(symbol) % 5
        follows_a_value = symbol == ")" or symbol in _DIGITS
    return (total + product) % 5


class ModularArithmetic(FormalTask):
    """The value modulo 5, where × binds first: `1 + 2 × 4` gives 4. An even length is rounded down.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.ModularArithmetic().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 19])
    """

    symbols, answers = _DIGITS + "+-*", _DIGITS

    def row_length(self, length: int) -> int:
        return length - 1 + length % 2

    def question(self, length: int, source: random.Random) -> str:
        return "".join(source.choice("+-*" if place % 2 else _DIGITS) for place in range(self.row_length(length)))

    def answer(self, question: str) -> str:
        return str(_value(question))


class BracketedArithmetic(FormalTask):
    """The value modulo 5 of a nested expression: `( ( 1 + 2 ) × - 4 )` gives 3.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.BracketedArithmetic().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols, answers = _DIGITS + "+-*()", _DIGITS

    def question(self, length: int, source: random.Random) -> str:
        return _expression(length, "+-*", source)

    def answer(self, question: str) -> str:
        return str(_value(question))


class SolveEquation(FormalTask):
    """Which digit is x, modulo 5? `( x - 4 ) = 2` gives 1. There are only + and −, so just one digit fits.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.SolveEquation().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols, answers, shortest = _DIGITS + "+-()x=", _DIGITS, 3

    def question(self, length: int, source: random.Random) -> str:
        expression = _expression(length - 2, "+-", source)
        hidden = source.choice([place for place, symbol in enumerate(expression) if symbol in _DIGITS])
        return f"{expression[:hidden]}x{expression[hidden + 1 :]}={_value(expression)}"

    def answer(self, question: str) -> str:
        expression, value = question.split("=")
        return next(digit for digit in _DIGITS if _value(expression.replace("x", digit)) == int(value))


class _BinaryOperation(SlottedTask):
    """The two numbers share the question's length at random."""

    answers, shortest = "01" + END, 3

    def row_length(self, length: int) -> int:
        return 2 * length

    def question(self, length: int, source: random.Random) -> str:
        first = source.randint(1, length - 2)
        return bits(first, source) + self.symbols[2] + bits(length - 1 - first, source)

    def answer(self, question: str) -> str:
        numbers = [int(digits[::-1], 2) for digits in question.split(self.symbols[2])]
        return f"{math.prod(numbers) if '*' in question else sum(numbers):b}"[::-1] + END


class BinaryAddition(_BinaryOperation):
    """Add two binary numbers, units first. 2 + 3 is `0 1 + 1 1`, and gives `1 0 1 END`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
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
        min_length: The least length of a training row. By default it is `length`.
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
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.SquareRoot().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 30])
    """

    def row_length(self, length: int) -> int:
        return length + (length + 1) // 2

    def answer(self, question: str) -> str:
        return f"{math.isqrt(int(question, 2)):0{(len(question) + 1) // 2}b}"
