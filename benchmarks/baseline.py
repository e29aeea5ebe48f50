"""The usual way: nn.TransformerEncoder under stock Lightning, one run after another in one process.

It has permlab's model size, data and number of validations, but no audit, no report and no progress bar.
"""

import argparse
import itertools

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import Accuracy

from permlab.data import Sorted, SumThreshold


class Classifier(lightning.LightningModule):
    def __init__(self, learned: bool, causal: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(20, 32)
        self.table = nn.Parameter(torch.randn(10, 32)) if learned else 0
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True), 2)
        self.head = nn.Linear(32, 2)
        self.mask = nn.Transformer.generate_square_subsequent_mask(10) if causal else None
        self.accuracy = nn.ModuleDict(
            {f"{stage}_accuracy": Accuracy("multiclass", num_classes=2) for stage in ("train", "val", "test")}
        )

    def step(self, batch: list[torch.Tensor], stage: str) -> torch.Tensor:
        logits = self.head(self.encoder(self.embedding(batch[0]) + self.table, self.mask).mean(1))
        loss, accuracy = nn.functional.cross_entropy(logits, batch[1]), self.accuracy[f"{stage}_accuracy"]
        accuracy(logits, batch[1])
        self.log_dict({f"{stage}/loss": loss, f"{stage}/accuracy": accuracy})
        return loss

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.step(batch, "train")

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.step(batch, "val")

    def test_step(self, batch: list[torch.Tensor]) -> None:
        self.step(batch, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("steps", "batch", "seeds", "masks"):
        parser.add_argument(name, type=int)
    options = parser.parse_args()
    cells = itertools.product(
        (Sorted, SumThreshold), (False, True), (False, True)[: options.masks], range(options.seeds)
    )
    for task, learned, causal, seed in cells:
        torch.manual_seed(seed)
        source = torch.Generator().manual_seed(0)
        parts = [task().sample(rows, source) for rows in (options.steps * options.batch, 256, 4000)]
        train, validation, test = (DataLoader(TensorDataset(part.inputs, part.target), options.batch) for part in parts)
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, val_check_interval=0.1, enable_progress_bar=False)
        model = Classifier(learned, causal)
        trainer.fit(model, train, validation)
        print(
            task.__name__,
            "learned" if learned else "none",
            trainer.test(model, test, verbose=False)[0]["test/accuracy"],
        )


if __name__ == "__main__":
    main()
