"""What a run writes for TensorBoard."""

import time

import numpy as np
import pytest
import torch
from catalogue import model_of
from lab import events
from tensorboard.plugins.hparams import metadata

from permlab import Batch, Spec
from permlab.training import tensorboard

pytestmark = pytest.mark.audits


def hparams(folder, tag, parse):
    return parse(events(folder).SummaryMetadata(tag).plugin_data.content)


def test_no_scalar_is_a_curve_over_lengths_or_layers(lab):
    """TensorBoard would smooth it."""
    lab.train("pe=rope", "task.test_lengths=[20,5]", "scheduler=constant", "probe=true")
    board, run = events(lab.folders()[0]), lab.results()[0]
    assert {point.step for tag in board.Tags()["scalars"] for point in board.Scalars(tag)} == {1, 2, 3, 4}
    expected = {
        "overview/10 test accuracy@20": run["metrics"]["test/accuracy@20"],
        "test/accuracy@5": run["metrics"]["test/accuracy@5"],
        "probe/position accuracy in layer 1": run["probe"]["accuracy"][1],
    }
    assert {tag: point.value for tag in expected for point in board.Scalars(tag)} == pytest.approx(expected)
    assert np.allclose([point.value for point in board.Scalars("train/lr")], 0.01)


def test_hparams_have_what_varies_and_mark_what_failed(lab):
    lab.train("-m", "optimizer.lr=0.01,1e30", "pe=none,rope", status=1)
    for folder, result in zip(lab.folders(), lab.results(), strict=True):
        start = hparams(folder, metadata.SESSION_START_INFO_TAG, metadata.parse_session_start_info_plugin_data)
        assert set(start.hparams) == {"pe", "optimizer.lr"}
        assert start.hparams["optimizer.lr"].number_value == result["config"]["optimizer"]["lr"]
        assert start.group_name.startswith("(FAILED)") == (result["status"] == "failed")
    assert {result["status"] for result in lab.results()} == {"done", "failed"}


def test_a_run_that_goes_on_keeps_the_times_of_its_earlier_points(lab):
    lab.write(
        "mine/stopper.py",
        """
        import os
        from lightning.pytorch import Callback

        class Stopper(Callback):
            def on_train_batch_end(self, trainer, *rest):
                if trainer.global_step == 3 and not os.path.exists("go"):
                    raise KeyboardInterrupt
        """,
    )
    lab.write("mine/callbacks/stopper.yaml", "stopper: {_target_: stopper.Stopper}")
    settings = "--config-dir=mine", "callbacks=stopper", "trainer.checkpoint_seconds=0"
    lab.train(*settings, status=130)
    lab.write("go", "")
    between = time.time()
    lab.train(*settings)
    assert [point.wall_time < between for point in events(lab.folders()[0]).Scalars("val/loss")] == [1, 1, 0, 0]


def test_the_picture_of_alibi_is_its_bias(monkeypatch):
    monkeypatch.setattr(tensorboard, "heat_maps", lambda values, *words: values)
    model = model_of(Spec(outputs=2, max_length=6, vocab_size=9), pe="alibi")
    row = Batch(torch.arange(6)[None], torch.ones(1, 6, dtype=torch.bool), torch.zeros(1))
    slopes, distances = 2.0 ** -np.arange(2, 9, 2), np.abs(np.subtract.outer(range(6), range(6)))
    assert np.allclose(
        tensorboard.pictures_of(model, row)["pe/effect_on_scores"], -slopes[:, None, None] * distances, atol=1e-5
    )
