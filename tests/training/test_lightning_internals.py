"""These fail if Lightning changes the two private fields that permlab uses."""

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback

import permlab
from permlab.training import Learner, TaskData
from permlab.training.datamodule import batches_trained
from permlab.training.run_callbacks import align_logging_step


def fit(seen, path):
    def note(trainer, *rest):
        if trainer.global_step == 6 and not path.exists():
            trainer.save_checkpoint(path)
        before = trainer.fit_loop.epoch_loop._batches_that_stepped
        align_logging_step(trainer)
        seen.append((batches_trained(trainer), before, trainer.fit_loop.epoch_loop._batches_that_stepped))

    data = TaskData(permlab.data.Sorted(), batch_size=4, steps=3, validation_rows=4, test_rows=4)
    callbacks = [LambdaCallback(on_train_batch_start=note)]
    trainer = Trainer(max_steps=9, accelerator="cpu", logger=False, enable_checkpointing=False, callbacks=callbacks)
    trainer.fit(Learner(permlab.nn.Transformer(data.spec), data.spec), data, ckpt_path=path if path.exists() else None)


def test_the_counts_go_on_over_epochs_and_after_a_checkpoint(tmp_path):
    whole, resumed = [], []
    fit(whole, tmp_path / "six.ckpt")
    fit(resumed, tmp_path / "six.ckpt")
    assert whole == [(step, step, step) for step in range(9)]
    assert resumed == [(6, 7, 6), *whole[7:]]  # if that 7 becomes 6, align_logging_step can go
