"""Calling someone's model under controlled conditions, and leaving it as it was."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from permlab.errors import SettingError
from permlab.seeds import keeping_random_state, seed_all
from permlab.symmetry.adapters import modules_behind
from permlab.symmetry.budget import Budget
from permlab.symmetry.torch_modes import HALF_TYPES, Watching, WithoutDropout, widened, zero_dropout_rates


def _within(values: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    """`values`, and what their dicts, lists and tuples hold."""
    for value in values:
        yield value
        if depth and isinstance(value, dict | list | tuple):
            yield from _within(value.values() if isinstance(value, dict) else value, depth - 1)


class ModuleSnapshot:
    """The attributes, weights, buffers and generators of a module and all below it.

    After `substitute`, the original storage is set aside, so nothing that the model does can change it.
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


class Guard:
    """Within its `with` block, modules run in evaluation mode and without gradients.

    Afterwards, the modules and the random state are as they were. It guards the given `modules`, and any other that
    this thread calls, since a function may reach its model in ways that show only then.
    """

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self.names: dict[nn.Module, str] = {}  # dotted names; the model itself has the empty one
        self._modules = modules
        self._snapshots: list[ModuleSnapshot] = []
        self._thread = threading.get_ident()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(keeping_random_state())
            stack.enter_context(torch.no_grad())
            stack.callback(self._restore)
            for module in self._modules:
                if module not in self.names:
                    self._adopt(module)
            stack.enter_context(nn.modules.module.register_module_forward_pre_hook(self._notice))
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    def _notice(self, module: nn.Module, arguments: Any) -> None:
        # One with no weights, inside a model that is known, was most likely made for this call alone.
        if module in self.names or threading.get_ident() != self._thread or (self.names and not module.state_dict()):
            return
        with torch._C.DisableTorchFunction():
            self._adopt(module)

    def _adopt(self, root: nn.Module) -> None:
        if any(map(nn.parameter.is_lazy, root.parameters())):
            raise SettingError("The model has lazy layers with no weights yet: call it once first.")
        weights = {*root.parameters(), *root.buffers()}
        sharing = [
            known
            for known in self._snapshots
            if weights & {*known.root.parameters(), *known.root.buffers()}
            or {*root.modules()} & {*known.root.modules()}
        ]
        for known in sharing:  # or the new snapshot would keep their float64 copies
            known.restore()
        prefix = type(root).__name__ if self._snapshots else ""
        self._snapshots.append(ModuleSnapshot(root))
        self.names |= {module: name for name, module in root.named_modules(prefix=prefix)}
        for snapshot in (*sharing, self._snapshots[-1]):
            self._prepare(snapshot)

    def _prepare(self, snapshot: ModuleSnapshot) -> None:
        snapshot.root.eval()

    def _restore(self) -> None:
        for snapshot in self._snapshots:
            snapshot.restore()


@dataclass(frozen=True)
class Conditions:
    wide: torch.dtype | None = None  # the type to compute in, if not the model's own
    training: bool = False
    dropout: bool = True
    factor: float = 1.0  # multiplies weights and real inputs, which changes how they round

    @property
    def float64(self) -> bool:
        return self.wide == torch.float64


class Sandbox(Guard):
    """A guard that calls `model` on copies of its weights and inputs, with the same random draws each time.

    `weights` gives other values for trainable weights. `modules` are those behind the model, if it hides them.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        weights: Mapping[Tensor, Tensor] | None = None,
        budget: Budget | None = None,
        modules: Iterable[nn.Module] = (),
    ) -> None:
        super().__init__(modules or modules_behind(model))
        self.budget = budget or Budget()
        self.conditions = Conditions()
        self.narrowest = torch.float64  # of the types that the model computes in, once `use_float64_if` has run
        self._types: set[torch.dtype] = set()  # empty unless they are being watched
        self._model = model
        self._weights = weights or {}

    def set(self, conditions: Conditions) -> None:
        self.conditions = conditions
        for snapshot in self._snapshots:
            self._prepare(snapshot)

    @contextmanager
    def under(self, conditions: Conditions) -> Iterator[None]:
        before = self.conditions
        self.set(conditions)
        try:
            yield
        finally:
            self.set(before)

    def use_float64_if(self, trial: Callable[[], object]) -> None:
        """Change to float64, unless `trial` then fails, as on a device with no such type. Then float32 is next."""
        for wide in (torch.float64, torch.float32, None):
            with suppress(Exception):
                self.set(Conditions(wide))
                self.narrowest = self.narrowest_in(trial)
                return

    def narrowest_in(self, trial: Callable[[], object]) -> torch.dtype:
        """The least precise type that the model computes in during `trial`."""
        self._types = {self.conditions.wide or torch.float32}
        try:
            trial()
            return max(self._types, key=lambda each: torch.finfo(each).eps)
        finally:
            self._types = set()

    def notice_types(self, tensors: list[Tensor]) -> None:
        if self._types:
            self._types |= {tensor.dtype for tensor in tensors if tensor.dtype in HALF_TYPES}

    def call(self, *arguments: Any, seed: int = 0, rows: int = 1) -> Any:
        """`rows` is for the budget."""
        arguments = tuple(map(self._convert_inputs, arguments))
        seed_all(seed)
        for snapshot in self._snapshots:
            snapshot.rewind_generators(seed)
        with (
            self.budget.call(rows),
            Watching(self.notice_types) if self._types else nullcontext(),
            widened(self.conditions.wide) if self.conditions.wide else nullcontext(),
            nullcontext() if self.conditions.dropout else WithoutDropout(),
        ):
            return self._model(*arguments)

    def _convert_inputs(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return {name: self._convert_input(value) for name, value in batch.items()}
        return (
            type(batch)(map(self._convert_input, batch)) if type(batch) in (list, tuple) else self._convert_input(batch)
        )

    def _convert_input(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return self._convert_input(torch.from_numpy(value.copy())).numpy()
        if not isinstance(value, Tensor):
            return value
        # Whole numbers may be flags or codes, which must stay exact.
        is_scaled = self.conditions.factor != 1 and value.is_floating_point() and bool(value.frac().nan_to_num().any())
        return self._convert(value, self.conditions.factor if is_scaled else 1)

    def _convert(self, tensor: Tensor, factor: float) -> Tensor:
        """Always a copy, since a model may write to what it is given."""
        if not tensor.is_floating_point():
            return tensor.detach().clone()
        wide = torch.promote_types(tensor.dtype, self.conditions.wide or tensor.dtype)
        copy = tensor.detach().to(wide, copy=True)
        return copy if factor == 1 else copy.mul_(factor)

    def _convert_weight(self, tensor: Tensor) -> Tensor:
        source = self._weights.get(tensor, tensor) if tensor.requires_grad else tensor
        return self._convert(source, self.conditions.factor if isinstance(tensor, nn.Parameter) else 1)

    def _prepare(self, snapshot: ModuleSnapshot) -> None:
        snapshot.substitute(self._convert_weight)
        snapshot.root.train(self.conditions.training)
        if not self.conditions.dropout:
            zero_dropout_rates(snapshot.root)


@contextmanager
def precisely(model: nn.Module, *example: Tensor) -> Iterator[Callable[..., Tensor]]:
    """A function that calls `model` in evaluation mode, in float64 if it can take `example` that way."""
    with Sandbox(model) as sandbox:
        sandbox.use_float64_if(lambda: sandbox.call(*example))
        yield sandbox.call
