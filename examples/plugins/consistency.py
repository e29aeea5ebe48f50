"""An auxiliary loss, which asks the model to answer alike for a row and for that row reversed."""

from permlab.training import Learner


class Consistency(Learner):
    def __init__(self, weight, **settings):
        super().__init__(**settings)
        self.weight = weight

    def training_step(self, batch, batch_idx):
        outputs = self(batch.inputs, batch.valid)
        mirrored = self(batch.inputs.flip(1), batch.valid.flip(1))
        gap = (outputs - mirrored).square().mean()
        self.log("train/gap", gap)
        return self.compute_loss(outputs, batch) + self.weight * gap
