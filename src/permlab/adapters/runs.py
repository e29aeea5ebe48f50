"""The adapter of a model that permlab has trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from permlab.adapters.adapter import Adapter
from permlab.data.encoding import batch_of
from permlab.data.rows import Rows
from permlab.nn import Predictor


class Run(Adapter):
    """It takes tensors, or with the run's `encoding`, encoded `Rows`."""

    def __init__(self, model: Predictor, encoding: Mapping[str, Any] | None = None) -> None:
        super().__init__(model)
        self.gives = "amounts" if model.spec.regression else "logits"
        if encoding:
            self.classes = encoding["classes"]
            self.fields = [["(unknown)", *field] for field in encoding["vocabulary"] or []]

    def predict(self, inputs: Any, valid: Any = None) -> Any:
        if not isinstance(inputs, Rows):
            return self.model(inputs, valid)
        batch = batch_of(replace(inputs, targets=np.zeros(len(inputs))), np.arange(len(inputs)))
        return torch.cat([self.model(part.inputs, part.valid) for part in batch.passes()])
