"""Calling a user's model under controlled conditions, and leaving it as it was."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from permlab.errors import SettingError
from permlab.seeds import keeping_random_state, seed_all
from permlab.symmetry.adapters import modules_behind
from permlab.symmetry.budget import Budget
from permlab.symmetry.torch_modes import HALF_DTYPES, Watching, WithoutDropout, computing_in, zero_dropout_rates


def _nested_values(values: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    """Yield the `values`, and the contents of any dicts, lists and tuples among them."""
    for value in values:
        yield value
        if depth and isinstance(value, dict | list | tuple):
            yield from _nested_values(value.values() if isinstance(value, dict) else value, depth - 1)


def _contents(root: nn.Module) -> set[object]:
    return {*root.modules(), *root.parameters(), *root.buffers()}


class _ModuleSnapshot:
    """The attributes, weights, buffers and random generators of a module and its submodules, ready to be restored."""

    def __init__(self, root: nn.Module) -> None:
        self.root = root
        self._attributes = [(module, dict(vars(module)), module.training) for module in root.modules()]
        values = [value for module in root.modules() for value in vars(module).values()]
        self._containers = [(each, each.copy()) for each in _nested_values(values) if isinstance(each, dict | list)]
        self._torch_states = {value: value.get_state() for value in values if isinstance(value, Generator)}
        numpy_generators = [value.bit_generator for value in values if isinstance(value, np.random.Generator)]
        self._numpy_states = {generator: generator.state for generator in numpy_generators}
        self._storage = [(tensor, tensor.data) for tensor in (*root.parameters(), *root.buffers())]

    def substitute(self, convert: Callable[[Tensor], Tensor]) -> None:
        """Give each weight and buffer the new storage `convert(tensor)`, so that the model cannot change the old."""
        self.restore()
        for tensor, _ in self._storage:
            tensor.data = convert(tensor)
        for module, attributes, _ in self._attributes:
            for name, value in attributes.items():
                if type(value) is Tensor:
                    vars(module)[name] = value.detach().clone()

    def seed_generators(self, seed: int) -> None:
        for generator in self._torch_states:
            generator.manual_seed(seed)
        for bit_generator in self._numpy_states:
            bit_generator.state = type(bit_generator)(seed).state

    def restore(self) -> None:
        for module, attributes, training in self._attributes:
            vars(module).clear()
            vars(module).update(attributes)
            if module.training != training:  # TorchScript keeps the mode elsewhere
                module.training = training
        for container, items in self._containers:
            # Buffers and caches live in these, and a float64 entry left there would break the next call.
            if container and any(isinstance(value, Tensor) for value in _nested_values([container])):
                container.clear()
                refill = container.update if isinstance(container, dict) else container.extend
                refill(items)
        for tensor, storage in self._storage:
            tensor.data = storage
        for generator, state in self._torch_states.items():
            generator.set_state(state)
        for bit_generator, numpy_state in self._numpy_states.items():
            bit_generator.state = numpy_state


class Guard:
    """A context in which modules run in evaluation mode without gradients, and after which they are as they were.

    The random state is restored too. Besides the given `modules`, any module that this thread calls is guarded from
    its first call on, because a function may reach its model in ways that cannot be seen beforehand.

    Attributes:
        module_names: The dotted name of each guarded module. The model itself has the empty name.
    """

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self.module_names: dict[nn.Module, str] = {}
        self._modules = modules
        self._snapshots: list[_ModuleSnapshot] = []
        self._thread = threading.get_ident()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(keeping_random_state())
            stack.enter_context(torch.no_grad())
            stack.callback(self._restore)
            for module in self._modules:
                if module not in self.module_names:
                    self._add(module)
            stack.enter_context(register_module_forward_pre_hook(self._before_forward))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def _before_forward(self, module: nn.Module, arguments: Any) -> None:
        if module in self.module_names or threading.get_ident() != self._thread:
            return
        if self.module_names and not module.state_dict():
            return  # a module without weights inside a known model was most likely made for this call alone
        with torch._C.DisableTorchFunction():
            self._add(module)

    def _add(self, root: nn.Module) -> None:
        if any(map(nn.parameter.is_lazy, root.parameters())):
            raise SettingError("The model has lazy layers with no weights yet: call it once first.")
        contents = _contents(root)
        overlapping = [snapshot for snapshot in self._snapshots if contents & _contents(snapshot.root)]
        for snapshot in overlapping:  # otherwise the new snapshot would take their float64 copies for the originals
            snapshot.restore()
        prefix = type(root).__name__ if self._snapshots else ""
        added = _ModuleSnapshot(root)
        self._snapshots.append(added)
        self.module_names |= {module: name for name, module in root.named_modules(prefix=prefix)}
        for snapshot in (*overlapping, added):
            self._prepare(snapshot)

    def _prepare(self, snapshot: _ModuleSnapshot) -> None:
        snapshot.root.eval()

    def _restore(self) -> None:
        for snapshot in self._snapshots:
            snapshot.restore()


class Conditions(NamedTuple):
    """How a `Sandbox` runs its model.

    Attributes:
        dtype: The float type that replaces narrower ones, or None to keep the model's own.
        training: Whether the modules are in training mode.
        dropout: Whether dropout may apply.
        scale: A factor for the weights and the float inputs, which changes how they round.
    """

    dtype: torch.dtype | None = None
    training: bool = False
    dropout: bool = True
    scale: float = 1.0

    @property
    def float64(self) -> bool:
        return self.dtype == torch.float64


class Sandbox(Guard):
    """A guard that calls a model on copies of its weights and inputs, with the same random draws each time.

    Args:
        model: A module or a function.
        weights: Values to use in place of some trainable weights.
        budget: The limit on calls. By default there is none.
        modules: The modules that `model` uses, if they cannot be found from it.

    Attributes:
        conditions: How the model is run. Change them with `set`.
        narrowest_dtype: The least precise type that the model computes in, as measured by `use_float64_if`.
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
        self.narrowest_dtype = torch.float64
        self._dtypes: set[torch.dtype] = set()  # empty except during `narrowest_dtype_in`
        self._model = model
        self._weights = weights or {}

    def set(self, conditions: Conditions) -> None:
        self.conditions = conditions
        for snapshot in self._snapshots:
            self._prepare(snapshot)

    def use_float64_if(self, trial: Callable[[], object]) -> None:
        """Switch to float64 if `trial` runs in it. Otherwise try float32, and last the model's own types."""
        for dtype in (torch.float64, torch.float32, None):
            with suppress(Exception):
                self.set(Conditions(dtype))
                self.narrowest_dtype = self.narrowest_dtype_in(trial)
                return

    def narrowest_dtype_in(self, trial: Callable[[], object]) -> torch.dtype:
        """Run `trial`, and return the least precise type that the model computed in."""
        self._dtypes = {self.conditions.dtype or torch.float32}
        try:
            trial()
            return max(self._dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        finally:
            self._dtypes.clear()

    def record_dtypes(self, tensors: list[Tensor]) -> None:
        """Tell `narrowest_dtype_in`, if it is running, of tensors that the model made."""
        if self._dtypes:
            self._dtypes |= {tensor.dtype for tensor in tensors} & HALF_DTYPES

    def call(self, *arguments: Any, seed: int = 0, rows: int = 1) -> Any:
        """Call the model once. `rows` is the size of the batch, from which the budget predicts the call's time."""
        conditions = self.conditions
        arguments = tuple(map(self._convert_argument, arguments))
        seed_all(seed)
        for snapshot in self._snapshots:
            snapshot.seed_generators(seed)
        with (
            self.budget.call(rows),
            Watching(self.record_dtypes) if self._dtypes else nullcontext(),
            computing_in(conditions.dtype) if conditions.dtype else nullcontext(),
            nullcontext() if conditions.dropout else WithoutDropout(),
        ):
            return self._model(*arguments)

    def _convert_argument(self, argument: Any) -> Any:
        if isinstance(argument, Mapping):
            return {name: self._convert_input(value) for name, value in argument.items()}
        if type(argument) in (list, tuple):
            return type(argument)(map(self._convert_input, argument))
        return self._convert_input(argument)

    def _convert_input(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return self._convert_input(torch.from_numpy(value.copy())).numpy()
        if not isinstance(value, Tensor):
            return value
        # Floats that are all whole numbers may be flags or codes, which must stay exact.
        is_scaled = self.conditions.scale != 1 and value.is_floating_point() and value.frac().nan_to_num().any()
        return self._copy(value, is_scaled)

    def _convert_weight(self, tensor: Tensor) -> Tensor:
        source = self._weights.get(tensor, tensor) if tensor.requires_grad else tensor
        return self._copy(source, isinstance(tensor, nn.Parameter))

    def _copy(self, tensor: Tensor, is_scaled: object) -> Tensor:
        """Return `tensor` under the current conditions. It is always a copy, since the model may write to it."""
        dtype = self.conditions.dtype or tensor.dtype
        scale = self.conditions.scale
        if not tensor.is_floating_point():
            return tensor.detach().clone()
        copy = tensor.detach().to(torch.promote_types(tensor.dtype, dtype), copy=True)
        return copy.mul_(scale) if is_scaled and scale != 1 else copy

    def _prepare(self, snapshot: _ModuleSnapshot) -> None:
        snapshot.substitute(self._convert_weight)
        snapshot.root.train(self.conditions.training)
        if not self.conditions.dropout:
            zero_dropout_rates(snapshot.root)


@contextmanager
def precisely(model: nn.Module, *example: Tensor) -> Iterator[Callable[..., Tensor]]:
    """Yield a function that calls `model` in evaluation mode, and in float64 if it can take `example` that way."""
    with Sandbox(model) as sandbox:
        sandbox.use_float64_if(lambda: sandbox.call(*example))
        yield sandbox.call
