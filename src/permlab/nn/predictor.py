"""`Predictor`, which calls any model on a task's raw inputs and converts its outputs to the task's units."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.positions import in_units, split_coordinates
from permlab.nn.shortcuts import is_known_true
from permlab.scoring.objective import objective_of
from permlab.spec import Spec


def second_argument(model: nn.Module) -> inspect.Parameter | None:
    """Return the parameter of the model's `forward` that could take `valid`, or None."""
    try:
        parameters = list(inspect.signature(model.forward).parameters.values())
    except ValueError:  # compiled code may have no signature
        return inspect.Parameter("valid", inspect.Parameter.POSITIONAL_ONLY)
    positional = [each for each in parameters if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)]
    for index, parameter in enumerate(positional):
        if index or parameter.kind is parameter.VAR_POSITIONAL:
            return parameter
    return None


def takes_attention_mask(model: nn.Module) -> bool:
    """Return True for a model that takes its padding as Hugging Face's do, in an optional `attention_mask`."""
    kind = type(model)
    try:
        mask = inspect.signature(kind.forward).parameters.get("attention_mask")
        is_made_for_permlab = "spec" in inspect.signature(kind).parameters
    except (TypeError, ValueError, AttributeError):  # compiled code may have no signature
        return False
    return mask is not None and mask.default is not mask.empty and not is_made_for_permlab


def check_shape(source: str, output: Any, sizes: dict[str, int]) -> None:
    """Raise SettingError unless the `output` of a user's part is a tensor whose axes have these `sizes`."""
    expected = tuple(sizes.values())
    if not isinstance(output, Tensor) or output.shape != expected:
        found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        axes = ", ".join(sizes)
        raise SettingError(f"{source} returned {found}; return a tensor of shape ({axes}), here {expected}.")


class ModelWrapper(nn.Module):
    """A module around a user's `model`, which it calls as the model's signature requires."""

    def __init__(self, model: nn.Module, takes_valid: bool) -> None:
        super().__init__()
        self.model = model
        self.takes_valid = takes_valid
        self._takes_attention_mask = takes_valid and takes_attention_mask(model)

    def call_model(self, inputs: Tensor, valid: Tensor, coordinates: Tensor | None) -> Tensor:
        if coordinates is not None:
            return self.model(inputs, valid, coordinates=coordinates)
        if self._takes_attention_mask:
            return self.model(inputs, attention_mask=valid.long())
        if self.takes_valid:
            return self.model(inputs, valid)
        if is_known_true(~valid.all()):
            raise SettingError(
                f"model: these rows have padding, which {type(self.model).__name__} would take for elements. Give it "
                "forward(inputs, valid) or forward(input_ids, attention_mask=None), or use rows of one length."
            )
        return self.model(inputs)


class PaddedInputs(nn.Module):
    """Wraps a model that takes no `valid` and knows its padding by a `value`. Rows are padded to `length`."""

    def __init__(self, model: nn.Module, value: float, length: int) -> None:
        super().__init__()
        self.model = model
        self.value = value
        self.length = length

    def forward(self, inputs: Tensor, valid: Tensor) -> Tensor:
        rows, length = valid.shape
        padded = inputs.new_full((rows, max(length, self.length), *inputs.shape[2:]), self.value)
        padded[:, :length][valid] = inputs[valid]
        output = _logits_in(self.model(padded))
        return output[:, :length] if isinstance(output, Tensor) and output.ndim > 2 else output


def _logits_in(output: Any) -> Any:
    """Return the logits within an output such as Hugging Face's, and any other output unchanged."""
    return output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)


class Predictor(ModelWrapper):
    """A model together with its task's `Spec`, as `permlab.load` returns it.

    It takes the task's raw inputs and returns (B, spec.outputs): logits, or predictions in the target's units. With
    `spec.per_element`, it returns logits (B, N, spec.outputs).

    Args:
        model: A module that maps standardised inputs to logits, or to a standardised target.
        spec: The shape of the task.
        takes_valid: Whether the model is called with `valid` too. If not, rows must have no padding. By default this
            follows from the model's signature.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Predictor(nn.Transformer(spec), spec)
        >>> model(torch.randint(20, (8, 10))).shape
        torch.Size([8, 2])
    """

    def __init__(self, model: nn.Module, spec: Spec, takes_valid: bool | None = None) -> None:
        super().__init__(model, second_argument(model) is not None if takes_valid is None else takes_valid)
        self.spec = spec
        self._item_classes: Tensor
        self.register_buffer("_item_classes", torch.tensor(spec.item_classes or [], dtype=torch.long), persistent=False)

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        if not isinstance(inputs, Tensor) or inputs.ndim < 2:
            raise SettingError(
                "This model takes a tensor (rows, length, ...) of token ids or numbers. For texts, use permlab predict."
            )
        if valid is None:
            valid = torch.ones(inputs.shape[:2], dtype=torch.bool, device=inputs.device)

        inputs, coordinates = split_coordinates(inputs, self.spec)
        inputs, level = self.subtract_level(inputs, valid)
        inputs = self.standardise(inputs)
        if coordinates is not None:
            coordinates = in_units(coordinates, valid.to(coordinates.device, torch.bool), self.spec)
            lacks_float64 = inputs.is_mps and coordinates.is_floating_point()
            coordinates = (coordinates.float() if lacks_float64 else coordinates).to(inputs.device)
        valid = valid.to(inputs.device, torch.bool)
        output = _logits_in(self.call_model(inputs, valid, coordinates))
        if self.spec.regression and isinstance(output, Tensor) and output.ndim == 1:
            output = output[:, None]
        axes = ("batch", "length") if self.spec.per_element else ("batch",)
        sizes = dict(zip(axes, inputs.shape, strict=False)) | {"spec.outputs": self.spec.outputs}
        check_shape(f"model: {type(self.model).__name__}.forward", output, sizes)

        if self.spec.item_classes and not self.training:
            output = self._with_own_items_last(output, inputs, valid)
        output = objective_of(self.spec).in_units(output)
        return output if level is None else output + level.to(output)

    def _with_own_items_last(self, logits: Tensor, inputs: Tensor, valid: Tensor) -> Tensor:
        """Rank the items that a row already has last. They do not get −∞, as a repeat would have infinite loss."""
        ids = inputs.reshape(*valid.shape, -1)[..., 0].long().masked_fill(~valid, 0)
        classes = self._item_classes.to(ids.device)[ids]
        counts = torch.zeros_like(logits).scatter_add(1, classes.clamp(min=0), (classes >= 0).to(logits.dtype))
        is_owned = counts > 0
        return torch.where(is_owned, logits.amin(1, keepdim=True) - 1, logits)

    def subtract_level(self, inputs: Tensor, valid: Tensor) -> tuple[Tensor, Tensor | None]:
        """For a forecast, subtract each row's mean from the forecast channel. Return the inputs and those means.

        The forecast can then follow a level that drifts. Unlike the last value, a mean says nothing about order.
        """
        channel = self.spec.level_channel
        if channel is None:
            return inputs, None
        column = len(self.spec.fields or ()) + channel
        real = valid.to(inputs.device, torch.bool)
        level = inputs[..., column].masked_fill(~real, 0).sum(1, keepdim=True) / real.sum(1, keepdim=True)
        is_column = torch.arange(inputs.shape[-1], device=inputs.device) == column
        return inputs - is_column * (level[..., None] - self.spec.input_mean[channel]), level

    def standardise(self, inputs: Tensor) -> Tensor:
        """Return the inputs as the model gets them: on its device, with features standardised and in its dtype."""
        weight = next(self.model.parameters(), None)
        spec = self.spec
        features = spec.features
        if not features:
            return inputs if weight is None else inputs.to(weight.device)
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        ids = len(spec.fields or ())
        means, scales = (inputs.new_tensor(each) for each in (spec.input_mean, spec.input_scale))
        if ids:  # the ids come first, and stay as they are
            means = torch.cat([means.new_zeros(ids), means.expand(features)])
            scales = torch.cat([scales.new_ones(ids), scales.expand(features)])
        scaled = (inputs - means) / scales
        # Cast only after scaling, since values such as 1.7e9 + i are all the same in float32.
        return scaled if weight is None else scaled.to(weight.dtype).to(weight.device)
