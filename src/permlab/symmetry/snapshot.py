"""Putting a module back as it was."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import Generator, Tensor, nn


def _within(values: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    """`values`, and what their dicts, lists and tuples hold."""
    for value in values:
        yield value
        if depth and isinstance(value, dict | list | tuple):
            yield from _within(value.values() if isinstance(value, dict) else value, depth - 1)


class ModuleSnapshot:
    """The attributes, weights, buffers and generators of a module and all below it.

    The original storage is set aside and never written to, so nothing that the model does can change it.
    """

    def __init__(self, root: nn.Module) -> None:
        self.root = root
        self._attributes = [(module, dict(vars(module)), module.training) for module in root.modules()]
        values = [value for _, attributes, _ in self._attributes for value in attributes.values()]
        self._containers = [(each, each.copy()) for each in _within(values) if isinstance(each, dict | list)]
        self._generators = [(value, value.get_state()) for value in values if isinstance(value, Generator)]
        self._numpy = [(value, value.bit_generator.state) for value in values if isinstance(value, np.random.Generator)]
        self._storage = [(tensor, tensor.data) for tensor in (*root.parameters(), *root.buffers())]

    def substitute(self, convert: Callable[[Tensor], Tensor]) -> None:
        """Give each weight and buffer the new storage `convert(tensor)`."""
        self.restore()
        for tensor, _ in self._storage:
            tensor.data = convert(tensor)
        for module, attributes, _ in self._attributes:
            vars(module).update(
                {name: each.detach().clone() for name, each in attributes.items() if type(each) is Tensor}
            )

    def rewind_generators(self, seed: int) -> None:
        for generator, _ in self._generators:
            generator.manual_seed(seed)
        for source, _ in self._numpy:
            source.bit_generator.state = type(source.bit_generator)(seed).state

    def restore(self) -> None:
        for module, attributes, training in self._attributes:
            vars(module).clear()
            vars(module).update(attributes)
            if module.training != training:  # TorchScript keeps the mode elsewhere
                module.training = training
        for container, items in self._containers:
            # Buffers and caches live in these. A float64 entry left there would break the next call.
            if container and any(isinstance(each, Tensor) for each in _within([container])):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(items)
        for tensor, storage in self._storage:
            tensor.data = storage
        for generator, state in self._generators:
            generator.set_state(state)
        for source, numpy_state in self._numpy:
            source.bit_generator.state = numpy_state
