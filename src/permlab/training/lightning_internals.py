"""The two things that need Lightning's training loop, for which it has no public names.

tests/training/test_lightning_internals.py fails if Lightning changes them.
"""

from lightning.pytorch import Trainer


def batches_trained(trainer: Trainer) -> int:
    """How many training batches this process has taken in all epochs, including those before a checkpoint."""
    return int(trainer.fit_loop.epoch_loop.batch_progress.total.processed)  # type: ignore[attr-defined]


def align_logging_step(trainer: Trainer) -> None:
    """On resuming, Lightning supposes that a step came just before the checkpoint, and would log one step late."""
    if trainer.fit_loop.restarting:
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step
