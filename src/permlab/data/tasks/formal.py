"""What the tasks of Delétang et al. (2023) share: each is a question in some symbols, and a rule that answers it."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor

from permlab.data.tasks.synthetic import SyntheticTask
from permlab.spec import UNSCORED, Spec

BLANK, END = "_", "."


class FormalTask(SyntheticTask):
    """A question with an answer of one symbol. A symbol's id is its place in `symbols`, or in `answers`."""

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
        """The right answer."""

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        source, width = random.Random(int(torch.randint(2**62, (), generator=generator))), self.row_length(length)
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


def bits(count: int, source: random.Random) -> str:
    return "".join(source.choices("01", k=count))
