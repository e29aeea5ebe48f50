import pytest
from lab import PLUGINS

from permlab.sweep.composer import Composer
from permlab.sweep.quoting import quoted

BEFORE_LAUNCH = {
    "pe=roep": "Did you mean rope?",
    "experiment=nothing": "experiment=nothing is not an option",
    "trainer.max_step=3": "Did you mean trainer.max_steps?",
    "+trainer.max_epochs=3": "trainer.max_epochs is not a setting",
    "+nonsense=3": "nonsense is not a setting",
    "mask.radius=3": "mask.radius is not a setting of the chosen options",
    "model.heads=5": "model.heads=5 does not divide model.width=32",
    "task.length=1": "task.length=1 is not allowed",
    "task.length=1000000000": "from 2 to 8,192",
    "task.vocab_size=1": "task.vocab_size=1 is not allowed",
    "task.min_length=11": "is above task.length",
    "task.test_lengths=20": "a list in square brackets",
    "model.width=8192 model.layers=200": "limit of 500,000,000 parameters",
    "seed=abc": "seed='abc' is not allowed",
    "optimizer.lr=nan": "optimizer.lr=nan is not allowed",
    "+model.bounds=[0,inf]": "model.bounds=inf is not allowed",
    "+model.weights={0:1}": "which is not text",
    "hydra.run.dir=elsewhere": "use output_dir",
    "seed=0,1": "add -m",
    "-m seed=range(0,1000000000)": "limit of 10,000 runs",
    "-m seed=0,1 trainer.devices=2": "one sweep per GPU",
    "-m seed=0,1 +trainer.strategy=ddp": "one sweep per GPU",
    "task=file": "task.path needs a value",
    "task=file task.path=absent.csv": "absent.csv is not a file",
    "rope": "Cannot read 'rope'",
    "--config-dir=absent": "is not a folder",
    "output_dir=taken/below": "cannot be written",
}


@pytest.mark.parametrize("overrides", BEFORE_LAUNCH)
def test_refused_before_anything_starts(lab, overrides):
    lab.write("taken", "a file, not a folder")
    text = lab.train(*overrides.split(), status=2).text
    assert BEFORE_LAUNCH[overrides] in text and len(text.splitlines()) == 1
    assert not lab.out.exists()


IN_THE_RUN = {
    "pe=rope model.width=12": "odd head width 3",
    "pe=learned pe.max_positions=5": "raise pe.max_positions",
    "pe=rope positions=random positions.bound=5": "positions.bound=5",
    "pe=t5 pe.buckets=5": "pe.buckets=5",
    "task=shapes task.length=3": "at least 12 elements",
    "task.length=8192 data.batch_size=512 model.layers=99 data.test_rows=2": "lower data.batch_size",
    "trainer.devices=[0]": "there are 0 GPUs",
    "optimizer.lr=1e30": "NaN",
    f"{PLUGINS} model=gru +model.depth=2": "unexpected keyword argument 'depth'",
}


@pytest.mark.parametrize("overrides", IN_THE_RUN)
def test_a_run_fails_with_its_cause(lab, overrides):
    assert IN_THE_RUN[overrides] in lab.train(*overrides.rsplit(" ", overrides.count("=") - 1), status=1).text
    (result,) = lab.results()
    assert result["status"] == "failed" and IN_THE_RUN[overrides] in result["error"]


@pytest.mark.parametrize(
    "text", ["データ.csv", "Größe", "data (1).csv", "~/x.csv", "a,b", "it's", "${x}", "a\\b\\", "007", "true", "a=b"]
)
@pytest.mark.parametrize("name", ["task.path", "task.label"])
def test_names_are_taken_as_they_are_typed(name, text):
    composer = Composer(None)
    config, _ = composer.job_config(["task=file"])
    composer.apply(composer.parse(quoted(f"{name}={text}", multirun=False)), config)
    assert config.task[name.removeprefix("task.")] == text


def test_lists_of_columns():
    assert Composer(None).parse(quoted("task.input=[Größe (cm), -1,'a,b',1:3]", False)).value() == [
        "Größe (cm)",
        -1,
        "a,b",
        "1:3",
    ]
