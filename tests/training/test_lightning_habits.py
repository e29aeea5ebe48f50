"""Callbacks, loggers and strategies of Lightning's, in a run and under a Trainer of the user's."""

import json
import subprocess
import sys
from types import SimpleNamespace

import fsspec
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import MLFlowLogger, WandbLogger
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassF1Score

import permlab
from permlab.training import Learner, TaskData
from permlab.training.tensorboard import log_scores, logger_session

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TWO_PROCESSES = """
    import json, sys
    import torch
    from lightning.pytorch import Trainer
    from torch.utils.data import DataLoader, TensorDataset
    from torchmetrics.classification import MulticlassF1Score
    import permlab
    from permlab.training import Learner, MeanAUROC, TaskData

    def scores(task, **options):
        torch.manual_seed(0)
        data = TaskData(task, 8, steps=6, validation_rows=16, test_rows=102)
        data.splits.test[0] = data.splits.test[0].select(slice(101))
        metrics = {"f1": MulticlassF1Score(data.spec.outputs), "auroc": MeanAUROC(data.spec.outputs)}
        learner = Learner(permlab.nn.Transformer(data.spec, mask=permlab.nn.causal_mask), data.spec, metrics=metrics)
        trainer = Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False, **options)
        if options["devices"] > 1:
            trainer.fit(learner, data)
            if trainer.is_global_zero:
                torch.save(learner.state_dict(), f"{type(task).__name__}.pt")
        else:
            learner.load_state_dict(torch.load(f"{type(task).__name__}.pt"))
        loader = DataLoader(TensorDataset(*data.splits.test[0]), 8)
        return trainer, [trainer.test(learner, each, verbose=False)[0] for each in (loader, data)]

    devices = int(sys.argv[1])
    options = {"devices": devices, "strategy": "ddp" if devices > 1 else "auto"}
    trainers, found = zip(*(scores(task, **options) for task in (permlab.data.SumThreshold(), permlab.data.Copy())))
    if trainers[0].is_global_zero:
        with open(f"{trainers[0].world_size}.json", "w") as file:
            json.dump(sum(found, []), file)
"""


@pytest.mark.slow
def test_two_processes_score_all_rows_once(lab, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    for devices in "21":
        subprocess.run([sys.executable, lab.write("script.py", TWO_PROCESSES), devices], check=True, timeout=600)
    two, one = (json.loads((lab.folder / f"{devices}.json").read_text()) for devices in "21")
    assert len(one) == 4 and {"test/f1", "test/auroc", "test/accuracy"} < one[0].keys()
    assert two == [pytest.approx(each, abs=1e-6) for each in one]


def test_a_callback_gets_the_outputs_and_a_logger_the_metrics(lab):
    class Collector(Callback):
        def on_validation_batch_end(self, trainer, learner, outputs, *rest):
            seen.append(outputs)

    inputs, seen = torch.randn(20, 4), []
    spec, rows = permlab.Spec(outputs=2, max_length=4, features=1), TensorDataset(inputs, (inputs[:, 0] > 0).long())
    learner = Learner(
        torch.nn.Linear(4, 2), spec, metrics={"f1": MulticlassF1Score(2)}, loss=torch.nn.MultiMarginLoss()
    )
    (scores,) = Trainer(accelerator="cpu", callbacks=[Collector()]).validate(learner, DataLoader(rows, 20))
    (outputs,), logits = seen, learner(inputs).detach()
    assert torch.allclose(outputs["outputs"], logits) and outputs["targets"].equal(rows.tensors[1])
    assert scores["val/f1"] == pytest.approx(MulticlassF1Score(2)(logits.argmax(1), rows.tensors[1]))
    assert scores["val/loss"] == pytest.approx(torch.nn.MultiMarginLoss()(logits, rows.tensors[1]))


def test_averaged_weights_that_were_validated_are_kept(lab):
    lab.write("mine/callbacks/ema.yaml", "ema: {_target_: lightning.pytorch.callbacks.EMAWeightAveraging, decay: 0.9}")
    lab.train("--config-dir=mine", "callbacks=ema", "pe=rope", "trainer.patience=3", "trainer.max_steps=30")
    (batch,) = TaskData(permlab.data.Sorted(), validation_rows=16).splits.validation
    loss = torch.nn.functional.cross_entropy(permlab.load(lab.folders()[0])(batch.inputs), batch.target)
    assert lab.results()[0]["training"]["validation"]["val/loss"] == pytest.approx(loss.item(), abs=1e-5)


def test_a_checkpoint_goes_to_a_url(lab):
    node = "saver: {_target_: lightning.pytorch.callbacks.ModelCheckpoint, dirpath: 'memory://kept', monitor: val/loss}"
    lab.write("mine/callbacks/saver.yaml", node)
    lab.train("--config-dir=mine", "callbacks=saver")
    assert fsspec.filesystem("memory").glob("/kept/*.ckpt") and not list(lab.folder.glob("memory*"))


def test_outside_loggers_get_names_that_they_take_and_an_end():
    heard = []

    def stand_in(kind):
        methods = dict.fromkeys(["__init__", "log_hyperparams", "finalize"], lambda *_: None)
        experiment = SimpleNamespace(finish=lambda exit_code: heard.append(exit_code))
        listen = {"log_metrics": lambda _, scores, step: heard.append(scores), "experiment": experiment}
        return type("StandIn", (kind,), methods | listen)()

    loggers = [stand_in(MLFlowLogger), stand_in(WandbLogger)]
    with pytest.raises(ZeroDivisionError), logger_session(loggers, {}):
        log_scores(loggers, {"test/accuracy@20": 1, "test/ceiling": None}, 0)
        raise ZeroDivisionError
    assert heard == [{"test/accuracy_at_20": 1}, {"test/accuracy@20": 1}, 1]
