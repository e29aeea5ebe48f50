"""Calling someone's model under controlled conditions, and leaving it as it was."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from permlab.adapters.adapter import modules_behind
from permlab.adapters.reading import PlainCall
from permlab.budget import Budget
from permlab.errors import SettingError
from permlab.seeds import keeping_random_state, seed_all
from permlab.symmetry.snapshot import ModuleSnapshot
from permlab.symmetry.torch_modes import HALF_TYPES, Watching, WithoutDropout, widened, zero_dropout_rates


@dataclass(frozen=True)
class Conditions:
    wide: torch.dtype | None = None  # the type to compute in, if not the model's own
    training: bool = False
    dropout: bool = True
    factor: float = 1.0  # multiplies weights and real inputs, which changes how they round

    @property
    def float64(self) -> bool:
        return self.wide == torch.float64


class Sandbox:
    """Calls `model` without gradients, with the same random draws each time. Use it in a `with` block.

    `weights` gives other values for trainable weights.
    """

    def __init__(
        self, model: Callable[..., Any], weights: Mapping[Tensor, Tensor] | None = None, budget: Budget | None = None
    ) -> None:
        self.budget = budget or Budget()
        self.narrowest = torch.float64  # of the types that the model computes in, once `use_float64_if` has run
        self._types: set[torch.dtype] = set()  # empty unless they are being watched
        self._model = model
        self._weights = weights or {}
        self._snapshots: list[ModuleSnapshot] = []
        self._exit = ExitStack()
        self._thread = threading.get_ident()
        self.conditions = Conditions()
        self.names: dict[nn.Module, str] = {}  # dotted names; the model itself has the empty one

    def __enter__(self) -> "Sandbox":
        with ExitStack() as stack:
            stack.enter_context(keeping_random_state())
            stack.callback(self._restore)
            model = self._model
            for module in model.adapter.modules if isinstance(model, PlainCall) else modules_behind(model):
                if module not in self.names:
                    self._adopt(module)
            # A function may also reach modules in ways that show only when it calls them.
            stack.enter_context(nn.modules.module.register_module_forward_pre_hook(self._notice))
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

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
            torch.no_grad(),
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

    def _notice(self, module: nn.Module, arguments: Any) -> None:
        # One with no weights, inside a model that is known, was most likely made for this call alone.
        if module in self.names or threading.get_ident() != self._thread or (self.names and not module.state_dict()):
            return
        with torch._C.DisableTorchFunction():
            self._adopt(module)

    def _adopt(self, root: nn.Module) -> None:
        if any(map(nn.parameter.is_lazy, root.parameters())):
            raise SettingError("The model has lazy layers with no weights yet: call it once before the audit.")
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
        snapshot.substitute(self._convert_weight)
        snapshot.root.train(self.conditions.training)
        if not self.conditions.dropout:
            zero_dropout_rates(snapshot.root)

    def _restore(self) -> None:
        for snapshot in self._snapshots:
            snapshot.restore()


@contextmanager
def precisely(model: nn.Module, *example: Tensor) -> Iterator[Callable[..., Tensor]]:
    """A function that calls `model` in evaluation mode, in float64 if it can take `example` that way."""
    with Sandbox(model) as sandbox:
        sandbox.use_float64_if(lambda: sandbox.call(*example))
        yield sandbox.call
