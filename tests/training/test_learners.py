"""`learner=`, and data and models as people write them for Lightning and Hugging Face."""

import re
import shutil
import signal

import pytest
import torch
from lab import PLUGINS, ROOT, SMALL, events, wait_for
from lightning.pytorch import Trainer

import permlab

OWN = """
    import torch
    from lightning.pytorch import LightningDataModule, LightningModule
    from torch import nn
    from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

    from permlab.training import Learner

    class WithHead(Learner):
        '''It has weights of its own, a second loss and its own optimiser.'''

        def __init__(self, lr=0.001, **settings):
            super().__init__(**settings)
            self.save_hyperparameters("lr")
            self.head = nn.Linear(self.spec.outputs, 1)

        def training_step(self, batch, batch_idx):
            logits = self(batch.inputs, batch.valid)
            auxiliary = (self.head(logits)[:, 0] - batch.valid.float().mean(1)).square().mean()
            self.log("train/auxiliary", auxiliary)
            return self.compute_loss(logits, batch) + auxiliary

        def configure_optimizers(self):
            return torch.optim.RMSprop(self.parameters(), self.hparams.lr)

    class Manual(Learner):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.automatic_optimization = False

        def training_step(self, batch, batch_idx):
            self.optimizers().zero_grad()
            loss = self.compute_loss(self(batch.inputs, batch.valid), batch)
            self.manual_backward(loss)
            self.optimizers().step()
            self.lr_schedulers().step()
            return loss

    class Direct(Learner):
        def training_step(self, batch, batch_idx):
            return self.compute_loss(self.model(batch.inputs.float(), batch.valid), batch)

    class OwnForward(Learner):
        def forward(self, inputs, valid):
            return -super().forward(inputs, valid)

    class OwnLoss(Learner):
        def training_step(self, batch, batch_idx):
            return nn.functional.cross_entropy(self(batch.inputs, batch.valid), batch.target)

    class ByEpoch(Learner):
        def configure_optimizers(self):
            optimizer = self.make_optimizer(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    class OnPlateau(Learner):
        '''It halves the rate at each validation after the first, since its score never improves.'''

        def __init__(self, watched="level", **settings):
            super().__init__(**settings)
            self.watched = watched

        def training_step(self, batch, batch_idx):
            self.log("level", 1.0, on_step=False, on_epoch=True, batch_size=1)
            return self.compute_loss(self(batch.inputs, batch.valid).squeeze(-1), batch)

        def validation_step(self, batch, batch_idx):
            self.log("val/level", 1.0, batch_size=1)

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.08)
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": self.watched}}

    class OwnValidation(Learner):
        def validation_step(self, batch, batch_idx):
            self.log("val/rows", float(len(batch.inputs)), batch_size=1)

    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(20, 2)

        def forward(self, input_ids, attention_mask=None):
            return (self.table(input_ids) * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)

    class BagOfNonZeros(Bag):
        def forward(self, x):
            return super().forward(x, x != 0)

    class Trained(LightningModule):
        def __init__(self):
            super().__init__()
            self.bag = Bag()

        def training_step(self, batch, index):
            raise AssertionError

    def rows(count, seed):
        '''The label says whether the first id is above the second. Rows are padded with 0.'''
        source = torch.Generator().manual_seed(seed)
        ids = torch.randint(1, 20, (count, 12), generator=source)
        mask = torch.arange(12) < torch.randint(6, 13, (count, 1), generator=source)
        return [(row * real, real.long(), (row[0] > row[1]).long()) for row, real in zip(ids, mask)]

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(rows(300, 0))

    class Texts(LightningDataModule):
        def __init__(self, keys=("input_ids", "attention_mask", "labels"), how="shuffled"):
            super().__init__()
            self.keys, self.how = keys, how

        def collate(self, items):
            ids, mask, labels = torch.utils.data.default_collate(items)
            return dict(zip(self.keys, (ids, mask, labels))) if self.keys else (ids, labels)

        def loader(self, dataset, **options):
            return DataLoader(dataset, 20, collate_fn=self.collate, **options)

        def train_dataloader(self):
            if self.how == "tenth":  # of the rows in each epoch
                return self.loader(rows(1000, 0), sampler=DistributedSampler(range(1000), 10, 0))
            if self.how == "generator":
                return (batch for batch in self.loader(rows(300, 0)))
            if self.how == "iterable":
                return self.loader(Stream())
            return self.loader(rows(1000, 0), shuffle=True)

        def val_dataloader(self):
            loader = self.loader(rows(60, 1))
            return [loader, loader] if self.how == "two" else loader

        def test_dataloader(self):
            return self.loader(rows(200, 2))

    class Counting(Learner):
        def on_train_start(self):
            self.rows = set()

        def on_train_batch_start(self, batch, batch_idx):
            self.rows |= set(map(tuple, batch.inputs.tolist()))

        def on_train_end(self):
            self.print("different rows:", len(self.rows))
"""
BERT = """
    _target_: transformers.DistilBertForSequenceClassification
    config: {_target_: transformers.DistilBertConfig, vocab_size: 20, dim: 16, hidden_dim: 32, n_layers: 1, n_heads: 2}
"""
LEFT = """
    import torch
    from own import Texts

    class Left(Texts):
        def collate(self, items):
            seed = int(sum(item[0] @ torch.arange(12) ** 3 for item in items))
            ids = torch.randint(1, 20, (len(items), {width}), generator=torch.Generator().manual_seed(seed))
            mask = (torch.arange({width}) >= {width} - {real}).expand_as(ids)
            return ids * mask, mask, ids[:, -1] % 2
"""
MINE = "--config-dir=mine"


@pytest.fixture(autouse=True)
def files(lab):
    lab.write("mine/own.py", OWN)
    lab.write("mine/task/texts.yaml", "_target_: own.Texts\nhow: shuffled")
    lab.write("mine/task/pairs.yaml", "_target_: own.Texts\nkeys: null")
    lab.write("mine/model/bert.yaml", BERT)
    for name in re.findall(r"class (\w+)\(Learner", OWN):
        lab.write(f"mine/learner/{name}.yaml", f"_target_: own.{name}")
    for name in ("Bag", "BagOfNonZeros", "Trained"):
        lab.write(f"mine/model/{name}.yaml", f"_target_: own.{name}")


@pytest.mark.slow
def test_an_auxiliary_loss_changes_training_and_has_all_of_a_run(lab):
    settings = "task=direction", "pe=learned", "learner=consistency", "learner.weight=0,1000", "trainer.max_steps=150"
    lab.train(PLUGINS, "-m", *settings)
    scores = {run["config"]["learner"]["weight"]: run["metrics"]["test/accuracy"] for run in lab.results()}
    assert scores[0] > 0.9 and scores[1000] < 0.75  # a row and its reversal have opposite labels
    assert all(run["symmetry"]["decided"] for run in lab.results()) and (lab.out / "report.html").exists()
    assert all(events(folder).Scalars("train/gap") for folder in lab.folders())


def test_a_learners_own_weights_do_not_hinder_loading(lab):
    lab.train(MINE, "learner=WithHead")
    (folder,), (result,) = lab.folders(), lab.results()
    assert permlab.evaluate(folder, trust=True)[0]["metrics"] == result["metrics"]
    assert permlab.load(folder)(torch.ones(3, 10).long()).shape == (3, 2)
    lab.train(f"init_from={folder}", "output_dir=tuned")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Manual", "OwnValidation"])
def test_a_subclass_that_does_the_same_by_hand_has_the_same_numbers(lab, name):
    lab.train(MINE, "-m", f"learner=default,{name}", "pe=rope", "trainer.max_steps=30")
    first, second = lab.results()
    assert first["metrics"] == second["metrics"]
    assert first["history"][-1]["val/loss"] == second["history"][-1]["val/loss"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model=Trained"], "name it with learner="),
        (["learner._target_=own.Trained"], "must be a subclass of permlab.training.Learner"),
        (["learner=WithHead", "optimizer.lr=0.5"], "the learner makes its own optimizer"),
        (["learner=WithHead", "optimizer.lr=0.01"], "the learner makes its own optimizer"),
        (["learner=ByEpoch", "optimizer.warmup=0.5"], "the learner makes its own scheduler"),
        (["learner=ByEpoch"], 'Give it "interval": "step"'),
        (["learner=OwnLoss", "loss=balanced"], "loss=balanced would have no effect"),
        (["learner=OwnForward"], "scores come from the model alone"),
        (["learner=Direct", "task=max_value"], "standardises this task's values"),
        (["task=texts", "task.how=two"], "val_dataloader gives 2 loaders"),
        (["task=texts", "+task.keys=[x,m,y]"], "_batch_: {inputs: KEY"),
    ],
)
def test_what_would_be_ignored_is_refused(lab, settings, message):
    assert message in lab.train(MINE, *settings, status=1).text


@pytest.mark.parametrize("watched", ["level", "val/level"])
def test_a_plateau_may_watch_any_logged_score(lab, watched):
    lab.train(MINE, "task=max_value", "learner=OnPlateau", f"+learner.watched={watched}")
    assert [row["train/lr"] for row in lab.results()[0]["history"]] == [0.08, 0.08, 0.04, 0.02]


@pytest.mark.parametrize("keys", [("input_ids", "attention_mask", "labels"), None])
def test_a_subclass_trains_under_any_trainer(lab, keys):
    own = {}
    exec((lab.folder / "mine/own.py").read_text(), own)
    learner = own["OwnLoss"](own["Bag"](), permlab.Spec(outputs=2, max_length=12, vocab_size=20))
    trainer = Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(learner, own["Texts"](keys))
    assert learner.history[-1]["step"] == 50


@pytest.mark.audits
@pytest.mark.parametrize("width", [16, 200])
@pytest.mark.parametrize(("model", "group"), [("model=gru", "trivial"), ("model=deepsets", "all")])
def test_rows_that_are_padded_on_the_left_are_audited_whole(lab, width, model, group):
    real = width // 2
    lab.write("mine/left.py", LEFT.format(width=width, real=real))
    lab.write("mine/task/left.yaml", "_target_: left.Left")
    shutil.copytree(ROOT / "examples/plugins", lab.folder / "mine", dirs_exist_ok=True)
    lab.train(MINE, "task=left", model)
    symmetry = lab.results()[0]["symmetry"]
    assert symmetry["group"] == group and symmetry["length"] >= min(real, 16)


def test_a_model_may_give_a_usual_setting_another_type(lab):
    lab.write("mine/wide.py", "from own import Bag\ndef wide(layers): return Bag()")
    lab.write("mine/model/wide.yaml", "_target_: wide.wide\nlayers: [32, 32]")
    assert "Run folder" in lab.train(MINE, "model=wide").out


@pytest.mark.models
def test_the_manuals_hugging_face_model_trains(lab):
    (shown,) = re.findall(r"(?s)```text\n(# mine/model/bert.yaml.*?)```", (ROOT / "docs/plugins.md").read_text())
    lab.write("mine/model/bert.yaml", shown)
    lab.train(MINE, "model=bert", "task=sorted", "trainer.max_steps=150", "optimizer.lr=0.003")
    assert lab.results()[0]["metrics"]["test/accuracy"] > 0.75


@pytest.mark.audits
def test_dict_batches_train_a_model_that_takes_an_attention_mask(lab):
    lab.write("mine/task/named.yaml", "_target_: own.Texts\nkeys: [x, m, y]\n_batch_: {inputs: x, valid: m, target: y}")
    lab.train(MINE, "-m", "task=texts,named", "model=Bag")
    first, second = lab.results()
    assert first["metrics"] == second["metrics"] and first["symmetry"]["group"] == "all"


def test_a_sampler_is_told_each_epoch(lab):
    out = lab.train(MINE, "task=texts", "task.how=tenth", "learner=Counting", "trainer.max_steps=50").out
    assert 600 < int(out.partition("different rows:")[2].split()[0]) < 700  # 1000 * (1 - 0.9 ** 10) is 651


@pytest.mark.parametrize("how", ["generator", "iterable"])
def test_a_loader_without_a_length_is_read_again_and_again(lab, how):
    out = lab.train(MINE, "task=texts", f"task.how={how}", "learner=Counting", "trainer.max_steps=40").out
    assert "different rows: 300" in out and lab.results()[0]["training"]["steps"] == 40


@pytest.mark.audits
def test_padding_that_nothing_marks_gives_no_audit_until_it_is_declared(lab):
    assert "_batch_: {pad: 0}" in lab.train(MINE, "task=pairs", "model=BagOfNonZeros").out
    assert lab.results()[0]["symmetry"] is None
    lab.train(MINE, "task=pairs", "model=BagOfNonZeros", "+task._batch_={pad:0}", "output_dir=declared")
    assert lab.results("declared")[0]["symmetry"]["group"] == "all"


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["learner=WithHead", "pe=learned", "model.dropout=0.1"],
        ["task=texts", "pe=learned", "model.dropout=0.1"],
        pytest.param(["task=texts", "model=bert", "optimizer.lr=0.003"], marks=pytest.mark.models),
    ],
)
def test_a_killed_sweep_ends_with_the_same_numbers(lab, settings):
    sweep = [*SMALL, MINE, "-m", "seed=0,1", *settings, "trainer.max_steps=300", "trainer.checkpoint_seconds=0"]
    lab.train(*sweep, "output_dir=unbroken")
    process = lab.start(*sweep, "hydra.launcher.n_jobs=1")
    wait_for(lambda: any(lab.out.glob("*/checkpoint.ckpt")))
    process.send_signal(signal.SIGKILL)
    process.communicate(timeout=60)
    lab.train(*sweep)
    assert any(result["training"]["continued_from"] for result in lab.results())
    for resumed, unbroken in zip(lab.results(), lab.results("unbroken"), strict=True):
        assert (resumed["metrics"], resumed["history"]) == (unbroken["metrics"], unbroken["history"])
        assert resumed["metrics"]["test/accuracy"] > 0.7 and resumed["symmetry"]["group"] == "trivial"
