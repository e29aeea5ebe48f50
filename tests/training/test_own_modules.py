"""A DataModule and a model that know nothing of permlab."""

import pytest

import permlab
from permlab.runs.plugins import importing_from, locate

WAVES = """
    import torch
    from lightning.pytorch import LightningDataModule
    from torch.utils.data import DataLoader, TensorDataset

    class Waves(LightningDataModule):
        def __init__(self, batch_size=16, padded=False):
            super().__init__()
            self.batch_size, self.padded = batch_size, padded

        def setup(self, stage):
            inputs = torch.randn(341, 8, generator=torch.Generator().manual_seed(0))
            valid = torch.arange(8) < 4 + torch.arange(341)[:, None] % 5
            parts = inputs, *[valid] * self.padded, (inputs[:, 0] > inputs[:, 1]).long()
            self.sets = [TensorDataset(*each) for each in zip(*(part.split([200, 40, 101]) for part in parts))]

        def train_dataloader(self):
            return DataLoader(self.sets[0], self.batch_size, shuffle=True)

        def val_dataloader(self):
            return DataLoader(self.sets[1], self.batch_size)

        def test_dataloader(self):
            return DataLoader(self.sets[2], self.batch_size)
"""
LAYERS = """
    _target_: torch.nn.Sequential
    _args_:
      - {_target_: torch.nn.LazyLinear, out_features: 16}
      - {_target_: torch.nn.ReLU}
      - {_target_: torch.nn.Linear, in_features: 16, out_features: 2}
"""
OWN = ("--config-dir=mine", "task=waves")


@pytest.fixture(autouse=True)
def files(lab):
    lab.write("mine/waves.py", WAVES)
    lab.write("mine/task/waves.yaml", "_target_: waves.Waves\npadded: false")
    lab.write("mine/model/layers.yaml", LAYERS)


@pytest.mark.slow
def test_they_train_in_a_sweep(lab):
    out = lab.train("-m", *OWN, "model=layers,transformer", "seed=0,1", "trainer.max_steps=60").out
    with importing_from([str(lab.folder / "mine")]):
        module = locate("waves.Waves", "task")()
    module.setup("test")
    inputs, target = module.sets[2].tensors
    for folder, result in zip(lab.folders(), lab.results(), strict=True):
        accuracy, sees_order = result["metrics"]["test/accuracy"], result["choices"]["model"] == "layers"
        assert accuracy == (permlab.load(folder, trust=True)(inputs).argmax(1) == target).double().mean()
        assert (accuracy > 0.75) == sees_order == (result["symmetry"]["group"] != "all")
        assert result["ceiling"] is None and result["data"]["test_rows"] == 101
        assert lab.command("audit", folder, "--trust").status == 0
    assert "There is no ceiling, since a DataModule" in out and len(lab.results()) == 4
    assert permlab.evaluate(lab.folders()[0], trust=True)[0]["metrics"] == lab.results()[0]["metrics"]


@pytest.mark.audits
def test_a_stated_spec_gives_a_ceiling_and_padding_needs_valid(lab):
    lab.write("mine/task/stated.yaml", "defaults: [waves, _self_]\npadded: true\n_spec_: {outputs: 3}")
    lab.train("--config-dir=mine", "task=stated")
    assert lab.results()[0]["ceiling"] == 1 and permlab.load(lab.folders()[0]).spec.outputs == 3
    assert "would take for elements" in lab.train(*OWN, "task.padded=true", "model=layers", status=1).text


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("self.sets[2]", "self.sets[0]", 1, "200 of the 200 test rows"),
        (".long()", ".float()", 1, "the floats 0 and 1"),
        (
            "self.sets[1], self.batch_size)",
            "self.sets[1], 8, collate_fn=lambda rows: {})",
            1,
            "a batch has no 'input_ids'",
        ),
    ],
)
def test_a_datamodules_mistakes_are_named(lab, old, new, status, message):
    lab.write("mine/waves.py", WAVES.replace(old, new))
    assert message in lab.train(*OWN, status=status).text


def test_evaluate_notices_that_the_test_rows_are_others(lab):
    code = WAVES.replace("manual_seed(0)", "manual_seed(int(Path('seed.txt').read_text()))")
    lab.write("mine/waves.py", "    from pathlib import Path" + code)
    lab.write("seed.txt", "0")
    lab.train(*OWN, "model=layers")
    lab.write("seed.txt", "1")
    assert "may not be its test rows" in lab.command("evaluate", "out", "--trust").err


def test_an_argument_that_means_something_else_is_not_given_valid(lab):
    lab.write("mine/own.py", "import torch\nclass Own(torch.nn.Module):\n  def forward(self, x, padding_mask): ...")
    lab.write("mine/model/own.yaml", "_target_: own.Own")
    assert "true for real elements" in lab.train(*OWN, "model=own", status=1).text


def test_the_batch_size_is_obeyed_or_refused(lab):
    assert "would have no effect" in lab.train(*OWN, "data.batch_size=8", status=1).text
    lab.train(*OWN, "data.batch_size=8", "+task.batch_size=${data.batch_size}", "output_dir=obeyed")
    assert lab.results("obeyed")[0]["data"]["batch_size"] == 8


@pytest.mark.audits
def test_weights_of_own_modules_are_reused(lab):
    lab.train("-m", *OWN, "model=layers", "audit=true,false")
    assert [bool(result["training"]["reused_from"]) for result in lab.results()].count(True) == 1


def test_a_model_may_build_its_own_parts(lab):
    lab.write(
        "mine/late.py",
        """
        from hydra.utils import instantiate

        def make(spec, last):
            return instantiate(last, out_features=spec.outputs)
        """,
    )
    lab.write("mine/model/late.yaml", "_target_: late.make\n_recursive_: false\nlast: {_target_: torch.nn.LazyLinear}")
    lab.train(*OWN, "model=late")
    assert permlab.load(lab.folders()[0], trust=True).model.out_features == 2
