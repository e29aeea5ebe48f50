"""A model together with its task's units."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.coordinates import in_units, split_coordinates
from permlab.nn.shortcuts import is_known_true
from permlab.scoring.objective import objective_of
from permlab.spec import Spec


def second_argument(model: nn.Module) -> inspect.Parameter | None:
    """The parameter of its `forward` that could take `valid`."""
    try:
        parameters = list(inspect.signature(model.forward).parameters.values())
    except ValueError:  # compiled code need not say
        return inspect.Parameter("valid", inspect.Parameter.POSITIONAL_ONLY)
    positional = [each for each in parameters if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)]
    return next((each for place, each in enumerate(positional) if place or each.kind is each.VAR_POSITIONAL), None)


def takes_attention_mask(model: nn.Module) -> bool:
    """Return True for a model that is called as Hugging Face's are, with ones and zeros under that keyword."""
    kind = type(model)
    try:
        mask = inspect.signature(kind.forward).parameters.get("attention_mask")
        is_made_for_permlab = "spec" in inspect.signature(kind).parameters
    except (TypeError, ValueError, AttributeError):  # compiled code need not say
        return False
    return mask is not None and mask.default is not mask.empty and not is_made_for_permlab


class Wrapper(nn.Module):
    """A module around a user's `model`, which it calls in the way that the model's signature asks for."""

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
    """For a model that knows its padding by a `value`, and takes no `valid`. It gets rows padded to `length`."""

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
    """Hugging Face's models return a dict."""
    return output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)


class Predictor(Wrapper):
    """What `permlab.load` returns: `model` with its `spec`.

    It takes the task's raw inputs and gives (B, spec.outputs): logits, or a prediction in the target's units. With
    `spec.per_element` it gives logits (B, N, spec.outputs). Unless the model `takes_valid`, it is called with the
    inputs alone, and rows must have no padding.

    Args:
        model: A module that maps standardised inputs to logits, or to a standardised target.
        spec: The shape of the task.
        takes_valid: Whether it is called with `valid` too. By default its signature says.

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
        inputs, level = self.less_level(inputs, valid)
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
        expected = (*inputs.shape[: len(axes)], self.spec.outputs)
        if not isinstance(output, Tensor) or output.shape != expected:
            found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise SettingError(
                f"model: {type(self.model).__name__}.forward returned {found}; "
                f"return a tensor of shape ({', '.join(axes)}, spec.outputs), here {expected}."
            )
        if self.spec.item_classes and not self.training:
            output = self._with_own_items_last(output, inputs, valid)
        output = objective_of(self.spec).in_units(output)
        return output if level is None else output + level.to(output)

    def _with_own_items_last(self, logits: Tensor, inputs: Tensor, valid: Tensor) -> Tensor:
        """They get the row's lowest logit less one, and not −∞, so that a rare repeat has a finite loss."""
        ids = inputs.reshape(*valid.shape, -1)[..., 0].long().masked_fill(~valid, 0)
        classes = self._item_classes.to(ids.device)[ids]
        counts = torch.zeros_like(logits).scatter_add(1, classes.clamp(min=0), (classes >= 0).to(logits.dtype))
        is_own = counts > 0
        return torch.where(is_own, logits.amin(1, keepdim=True) - 1, logits)

    def less_level(self, inputs: Tensor, valid: Tensor) -> tuple[Tensor, Tensor | None]:
        """So that a forecast follows a level that drifts. A mean is blind to order, as the last value would not be."""
        if (channel := self.spec.level_channel) is None:
            return inputs, None
        column, real = len(self.spec.fields or ()) + channel, valid.to(inputs.device, torch.bool)
        level = inputs[..., column].masked_fill(~real, 0).sum(1, keepdim=True) / real.sum(1, keepdim=True)
        is_own = torch.arange(inputs.shape[-1], device=inputs.device) == column
        return inputs - is_own * (level[..., None] - self.spec.input_mean[channel]), level

    def standardise(self, inputs: Tensor) -> Tensor:
        """The inputs as the model gets them: on its device, ids unchanged, real features scaled and in its type."""
        weight = next(self.model.parameters(), None)
        if not (features := self.spec.features):
            return inputs if weight is None else inputs.to(weight.device)
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        spec, ids = self.spec, len(self.spec.fields or ())
        means, scales = (inputs.new_tensor(each) for each in (spec.input_mean, spec.input_scale))
        if ids:  # they come first, and stay as they are
            means = torch.cat([means.new_zeros(ids), means.expand(features)])
            scales = torch.cat([scales.new_ones(ids), scales.expand(features)])
        scaled = (inputs - means) / scales
        # Only now, since values such as 1.7e9 + i are all the same in float32.
        return scaled if weight is None else scaled.to(weight.dtype).to(weight.device)
