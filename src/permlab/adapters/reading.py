"""From any model and example to a plain callable and its elements."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.adapters.adapter import Adapter, is_module
from permlab.adapters.hugging_face import Pipeline, PretrainedModel, is_pipeline
from permlab.adapters.parts import WHAT_TO_PASS, Elements, Options, are_numbers, has_other_orders
from permlab.adapters.reordered import Reordered
from permlab.adapters.scikit_learn import Estimator
from permlab.budget import Spent
from permlab.errors import SettingError


class PlainCall:
    """A model as a function of one batch. Its first call finds out how it takes one.

    The audit's example is what the model takes, so it is first tried as it is, with a dict as keywords. The shuffle
    test `has_rows` of data, which a function first gets whole, and a module as tensors.
    """

    def __init__(self, model: Any, has_rows: bool) -> None:
        self.adapter, self.has_rows = _adapter_for(model, has_rows), has_rows
        self._module = self.adapter.model if is_module(self.adapter.model) else None
        self._way: tuple[bool, bool] | None = None

    def __call__(self, batch: Any) -> Any:
        errors = []
        for spread, as_tensors in [self._way] if self._way else self._ways(batch):
            convert = self._as_tensor if as_tensors else lambda value: value
            try:
                if spread and isinstance(batch, Mapping):
                    outputs = self.adapter.predict(**{name: convert(value) for name, value in batch.items()})
                else:
                    outputs = self.adapter.predict(*map(convert, batch if spread else [batch]))
            except Exception as error:
                errors.append(error)
            else:
                self._way = spread, as_tensors
                return outputs
        # Arguments that do not fit raise a TypeError, which says less than an error from within.
        raise next((error for error in errors if not isinstance(error, TypeError)), errors[0])

    def _ways(self, batch: Any) -> list[tuple[bool, bool]]:
        spreads = [False, True] if isinstance(batch, Mapping | tuple | list) and len(batch) > 1 else [False]
        if isinstance(batch, Mapping):
            spreads = [False, True] if self.has_rows and self._module is None else [True, False]
        conversions = [False] if self._module is None else [self.has_rows, not self.has_rows]
        return [(spread, as_tensors) for spread in spreads for as_tensors in conversions]

    def _as_tensor(self, value: Any) -> Any:
        import torch

        assert self._module is not None
        weight = next((each for each in self._module.parameters() if each.is_floating_point()), torch.empty(0))
        is_array = isinstance(value, list | np.ndarray) or hasattr(value, "iloc")
        if is_array and are_numbers(np.asarray(value) if hasattr(value, "iloc") else value):
            value = torch.from_numpy(np.array(value))
            value = value.to(weight.dtype) if value.is_floating_point() else value
        return value.to(weight.device) if isinstance(value, torch.Tensor) else value


def _adapter_for(model: Any, has_rows: bool) -> Adapter:
    owner = getattr(model, "__self__", model)
    if isinstance(model, Adapter):
        return model
    if is_pipeline(owner):
        return Pipeline(owner)
    if hasattr(getattr(owner, "config", None), "id2label") and callable(model):
        return PretrainedModel(model, owner.config)
    if "permlab.nn.predictor" in sys.modules and type(model) is sys.modules["permlab.nn.predictor"].Predictor:
        from permlab.adapters.runs import Run

        return Run(model)
    if hasattr(owner, "predict") and not is_module(owner) and (has_rows or owner is not model or not callable(model)):
        return Estimator(owner, model.predict if owner is model else model)
    if not callable(model):
        raise SettingError(f"The model is a {type(model).__name__}: pass a function, a module or a fitted estimator.")
    return Adapter(model)


def read(model: PlainCall, example: Any, options: Options, fixed: Any, call: Callable[[Any], Any]) -> Elements:
    """`call` runs the model on a batch, where only that can settle a guess."""

    def attempt(batch: Any) -> Any:
        with suppress(Exception):
            return call(batch)

    if options.length is not None and options.reorder is None:
        raise SettingError("length= goes with reorder=. Otherwise the example sets the length itself.")
    if options.reorder is not None:
        elements: Elements = Reordered(example, options, model.has_rows)
    else:
        elements = model.adapter.elements(example, options)
    if hasattr(elements, "layout") and any(map(has_other_orders, elements.parts)):
        from permlab.adapters.layout_check import checked

        with suppress(Spent):  # the caller finds that out again, and reports it
            elements = checked(elements, attempt)  # type: ignore[arg-type]
    elements.hold(() if fixed is None else fixed)
    if not any(map(has_other_orders, elements.parts)):
        hint = 'To reorder the letters of texts, pass tokens="chars".' if elements.things == "words" else WHAT_TO_PASS
        raise SettingError(f"The example has no row of two or more elements that may move. {hint}")
    return elements
