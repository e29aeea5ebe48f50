"""`Learner` and `TaskData` under a Trainer of the user's."""

import csv
import itertools
import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from lab import ROOT
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import permlab
from permlab.training import Learner, TaskData, WarmupCosine, WarmupDecay

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def small(task=None, dropout=0.0, **options):
    torch.manual_seed(0)
    data = TaskData(task or permlab.data.Direction(), 8, steps=6, validation_rows=16, test_rows=64)
    model = permlab.nn.Transformer(data.spec, mask=permlab.nn.causal_mask, dropout=dropout)
    return Learner(model, data.spec, **options), data


@pytest.mark.slow
def test_the_plain_use(lab):
    data = TaskData(permlab.data.Sorted(), batch_size=64)
    learner = Learner(permlab.nn.Transformer(data.spec), data.spec)
    trainer = Trainer(max_epochs=2, logger=CSVLogger(lab.out), callbacks=[EarlyStopping("val/loss")])
    trainer.fit(learner, data)
    (file,) = lab.out.rglob("metrics.csv")
    rows = [row for row in csv.DictReader(file.read_text().splitlines()) if row["val/loss"]]
    assert [(row["step"], float(row["val/accuracy"])) for row in rows] == [("299", 0.5), ("599", 0.5)]
    assert trainer.test(learner, data)[0]["test/accuracy"] == 0.5
    assert trainer.validate(learner, data)[0]["val/loss"] == pytest.approx(math.log(2), abs=0.01)
    assert torch.cat(trainer.predict(learner, data)).shape == (4000, 2)


@pytest.mark.parametrize("accumulated", [1, 3])
def test_it_takes_the_steps_of_a_plain_loop(lab, accumulated):
    learner, data = small(optimizer=partial(torch.optim.SGD, lr=0.1))
    Trainer(max_epochs=2, accumulate_grad_batches=accumulated, **QUIET).fit(learner, data)
    model = small()[0].predictor
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for count, batch in enumerate(2 * list(data.splits.train(0)), 1):
        (torch.nn.functional.cross_entropy(model(batch.inputs), batch.target) / accumulated).backward()
        if count % accumulated == 0:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(learner.predictor.state_dict(), model.state_dict())


def test_it_resumes_from_lightnings_own_checkpoint(lab):
    task = permlab.data.FileTask(ROOT / "examples/data/chases.csv", label="chaser")
    (whole, data), saving = small(task, dropout=0.2), ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    Trainer(max_epochs=2, callbacks=[saving], **QUIET).fit(whole, data)
    assert whole.history[0]["step"] == math.ceil(data.splits.train_rows / 8)
    resumed, data = small(task, dropout=0.2)
    Trainer(max_epochs=2, **QUIET).fit(resumed, data, ckpt_path="saved/epoch=0.ckpt")
    assert resumed.history == whole.history
    loaded = Learner.load_from_checkpoint("saved/epoch=1.ckpt", model=small(task)[0].predictor, spec=data.spec)
    torch.testing.assert_close(loaded.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_it_takes_any_loader_and_logs_without_validation(lab):
    learner, data = small()
    trainer = Trainer(max_epochs=1, limit_val_batches=0, **QUIET)
    trainer.fit(learner, DataLoader(TensorDataset(*data.splits.test[0]), 16))
    assert trainer.global_step == 4 and trainer.callback_metrics["train/loss"] > 0


def test_near_ties_are_settled_in_inference_mode_and_mixed_precision(lab):
    data = TaskData(permlab.data.Sorted(), test_rows=600)
    model = permlab.nn.Transformer(data.spec)
    with torch.no_grad():
        model.head.weight[1], model.head.bias[1] = model.head.weight[0] + 1e-7 * torch.randn(32), model.head.bias[0]
    learner = Learner(model, data.spec)
    Trainer(precision="bf16-mixed", **QUIET).test(learner, data, verbose=False)
    answers = learner.task_metrics.row_results().answer
    assert answers[::2].equal(answers[1::2]) and not model.head.weight.is_inference()


def test_half_precision_is_refused_where_it_would_round_the_data(lab):
    with pytest.raises(permlab.SettingError, match="before they are standardised"):
        Trainer(precision="bf16-true", **QUIET).fit(*small(permlab.data.MaxValue()))


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, learner, optimizer):
        self.seen.append(optimizer.param_groups[0]["lr"])


@pytest.mark.parametrize(
    ("scheduler", "rates"),
    [
        (partial(WarmupDecay, steps=6, warmup=1 / 3), [0.5, 1, 1, 9 / 16, 1 / 4, 1 / 16]),
        (partial(WarmupCosine, steps=6, warmup=1 / 2), [1 / 3, 2 / 3, 1, 1, 0.75, 0.25]),
        (partial(torch.optim.lr_scheduler.StepLR, step_size=2, gamma=0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (partial(torch.optim.lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.99), [1, 1, 1, 1, 0.1, 0.1]),
    ],
)
def test_schedules(lab, scheduler, rates):
    watch = Rates()
    trainer = Trainer(max_epochs=3, limit_train_batches=2, callbacks=[watch], **QUIET)
    trainer.fit(*small(optimizer=partial(torch.optim.SGD, lr=0.01), scheduler=scheduler))
    assert watch.seen == pytest.approx([0.01 * rate for rate in rates])


def test_overfitting_repeats_the_first_batches(lab):
    learner, data = small(optimizer=partial(torch.optim.SGD, lr=0))
    Trainer(max_epochs=3, overfit_batches=1, **QUIET).fit(learner, data)
    assert len(learner.history) == 3 and len({row["train/loss"] for row in learner.history}) == 1


def test_processes_get_different_batches(lab):
    shares = []
    for rank in (0, 1):
        _, data = small()
        data.trainer = SimpleNamespace(
            global_rank=rank, world_size=2, overfit_batches=0, fit_loop=Trainer(**QUIET).fit_loop
        )
        shares.append([batch.inputs.tolist() for batch in data.train_dataloader()])
    assert list(itertools.chain(*zip(*shares, strict=True))) == [each.inputs.tolist() for each in data.splits.train(0)]
