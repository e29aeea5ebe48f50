"""The adapter of a torch module or a function, which the others build on."""

import functools
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from permlab.adapters.data_rows import DataRows
from permlab.adapters.items import Items
from permlab.adapters.parts import WHAT_TO_PASS, Elements, Options
from permlab.adapters.special_tokens import declared_ids
from permlab.data.files.tokens import SEPARATOR
from permlab.data.rows import Rows
from permlab.errors import SettingError


class Adapter:
    """How to call `model`, and what may move in its input. Pass one in place of the model.

    A subclass may set the attributes below, and override `predict`, `elements` or both.
    """

    classes: Sequence[Any] | None = None  # the label of each score
    gives: str | None = None  # "amounts", "logits", "scores", or "choices": scores and then the chosen one's number
    separators: Sequence[Any] = ("[CLS]", "[SEP]", "<s>", "</s>", "<cls>", SEPARATOR)  # in texts and lists
    fields: Sequence[Sequence[str]] = ()  # for `Rows` that are encoded: each field's tokens by their ids

    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        """The outputs for a batch."""
        return self.model(*arguments, **keywords)

    def elements(self, example: Any, options: Options) -> Elements:
        """What may move in `example`."""
        separators = self.separators if options.separators is None else options.separators
        if isinstance(example, Rows):
            options.refuse_all_but("Rows", "separators")
            return DataRows(example, separators, self.fields)
        if _holds_items(example):
            return Items(example, options, separators)
        from permlab.adapters.layout import Inputs, layout_of  # these need torch, which texts do without
        from permlab.adapters.tensors import Tensors

        options.refuse_all_but("arrays", "axes", "mask", "pad", "separators")
        inputs = Inputs(example, options.mask)
        return Tensors(inputs, layout_of(inputs, options), options, declared_ids(self.modules))

    @property
    def modules(self) -> list[Any]:
        return modules_behind(self.model)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within it, torch takes no gradients and the modules are in evaluation mode."""
        modes = [(each, each.training) for module in self.modules for each in module.modules()]
        try:
            for module in self.modules:
                module.eval()
            with sys.modules["torch"].no_grad() if "torch" in sys.modules else nullcontext():
                yield
        finally:
            for module, training in modes:
                module.training = training


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def modules_behind(model: Any) -> list[Any]:
    """The module itself, a method's owner, or those that a function refers to."""
    while isinstance(model, functools.partial):
        model = model.func
    found = [getattr(model, "__self__", model)]
    if inspect.isfunction(model):
        with suppress(ValueError):  # a variable that has no value yet
            variables = inspect.getclosurevars(model)
            found = [*variables.nonlocals.values(), *variables.globals.values()]
    return list(filter(is_module, found))


def _holds_items(example: Any) -> bool:
    """Or else tensors. It refuses what is neither."""
    if hasattr(example, "toarray"):
        raise SettingError("The rows are a sparse matrix. Pass them before they are counted, and the whole pipeline.")
    is_list = isinstance(example, list | tuple)
    is_arguments = type(example) is tuple and any(getattr(each, "ndim", 0) > 1 for each in example)
    if is_arguments or not (is_list or isinstance(example, Mapping) or np.ndim(example)):
        raise SettingError(f"The example is a {type(example).__name__}. {WHAT_TO_PASS}")
    if not len(example):
        raise SettingError(f"The example has no rows. {WHAT_TO_PASS}")
    if len(getattr(example, "columns", ())) > 1:
        has_sentences = any(isinstance(cell, str) and " " in cell.strip() for cell in np.ravel(example[:100]))
        if has_sentences or len({dtype.kind in "biuf" for dtype in example.dtypes}) > 1:
            raise SettingError(
                "The columns do not look like the steps of one sequence. Pass those alone, or one column of texts. For "
                'pairs of texts, pass X.to_dict("records"), and to reorder whole cells, X.values.tolist().'
            )
    return is_list or (
        hasattr(example, "take") and not hasattr(example, "detach") and np.asarray(example[:1]).dtype.kind in "OUS"
    )
