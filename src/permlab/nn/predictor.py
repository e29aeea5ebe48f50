"""A model together with its task's units."""

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.spec import Spec


class Predictor(nn.Module):
    """What `permlab.load` returns: `model` with its `spec`.

    It takes the task's raw inputs and gives (B, spec.outputs): logits, or a prediction in the target's units.
    """

    def __init__(self, model: nn.Module, spec: Spec) -> None:
        super().__init__()
        self.model = model
        self.spec = spec

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        if valid is None:
            valid = torch.ones(inputs.shape[:2], dtype=torch.bool, device=inputs.device)
        output, expected = (self.model(self.standardise(inputs), valid.bool()), (len(inputs), self.spec.outputs))
        if not isinstance(output, Tensor) or output.shape != expected:
            found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise SettingError(
                f"model: {type(self.model).__name__}.forward returned {found}; "
                f"return a tensor of shape (batch, spec.outputs), here {expected}."
            )
        if not self.spec.regression:
            return output
        # A target far from zero would lose its detail in float32. Apple's GPUs have no float64.
        precise = output if output.device.type == "mps" else output.double()
        return precise * self.spec.target_scale + self.spec.target_mean

    def standardise(self, inputs: Tensor) -> Tensor:
        """The inputs as the model gets them: ids unchanged, real features scaled and in the model's type."""
        if not self.spec.features:
            return inputs
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        scaled = (inputs - inputs.new_tensor(self.spec.input_mean)) / inputs.new_tensor(self.spec.input_scale)
        return scaled.to(next(self.model.parameters(), scaled).dtype)
