"""The tasks of Delétang et al. (2023) on strings, walks and stacks."""

import random

from permlab.data.tasks.formal import BLANK, END, FormalTask, SlottedTask, bits


class EvenPairs(FormalTask):
    """Is the number of pairs `0 1` and `1 0` odd? That is so just if the first bit and the last differ.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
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
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.CycleNavigation().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols, answers = "-0+", "01234"

    def answer(self, question: str) -> str:
        return str((question.count("+") - question.count("-")) % 5)


class MissingDuplicate(FormalTask):
    """A string of bits stands twice. Which bit is hidden? `1 0 0 1 ? 0` gives 0. An odd length is rounded down.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.MissingDuplicate().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 20])
    """

    symbols, shortest = "01?", 2

    def row_length(self, length: int) -> int:
        return length - length % 2

    def question(self, length: int, source: random.Random) -> str:
        twice = bits(length // 2, source) * 2
        hidden = source.randrange(len(twice))
        return f"{twice[:hidden]}?{twice[hidden + 1 :]}"

    def answer(self, question: str) -> str:
        return question[question.index("?") - len(question) // 2]


class Duplicate(SlottedTask):
    """Write the bits twice at the blanks: `1 0 _ _ _ _` gives `1 0 1 0`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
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
    """Write the bits at places 1, 3, 5 … and then those at 0, 2, 4 …: `0 1 0 1 1` gives `1 1 0 0 1`.

    Args:
        length: The greatest length of a training row, not counting the positions for an answer.
        min_length: The least length of a training row. By default it is `length`.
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
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.StackManipulation().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 41])
    """

    symbols, answers, shortest = "01pab" + BLANK, "01" + END, 2  # p pops, a pushes 0, and b pushes 1

    def row_length(self, length: int) -> int:
        return 2 * length + 1

    def question(self, length: int, source: random.Random) -> str:
        height = source.randrange(1, length)
        return bits(height, source) + "".join(source.choices("pab", k=length - height))

    def answer(self, question: str) -> str:
        stack = ""
        for symbol in question.replace("a", "0").replace("b", "1"):
            stack = stack[1:] if symbol == "p" else symbol + stack
        return stack + END
