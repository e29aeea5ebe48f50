"""A task: a label for rows of random integers."""

from torch import Tensor

from permlab.data import TokenTask


class RisingEnds(TokenTask):
    """Is the last value above the first? `3 9 1 7` is 1."""

    def label(self, inputs: Tensor) -> Tensor:
        return (inputs[:, -1] > inputs[:, 0]).long()
