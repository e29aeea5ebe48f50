import pytest
from lab import PLUGINS

from permlab.sweep.composer import composing
from permlab.sweep.overrides import with_quotes

BEFORE_LAUNCH = {
    "pe=roep": "Did you mean rope?",
    "experiment=nothing": "experiment=nothing is not an option",
    "trainer.max_step=3": "Did you mean trainer.max_steps?",
    "task=file task.path=taken task.target=y": "Did you mean task.label?",
    "task.path=taken": "add task=file",
    "lr=0.1": "Did you mean optimizer.lr?",
    "trainer.batch_size=8": "Did you mean data.batch_size?",
    "-m margin=0.1,0.2": "margin cannot be swept",
    "+trainer.max_epochs=3": "trainer.max_epochs is refused, since an epoch",
    "+trainer.fast_dev_run=true": "trainer.fast_dev_run is refused",
    "+trainer.limit_test_batches=1": "trainer.limit_test_batches is refused",
    "+trainer.limit_val_batches=0": "needs a validation",
    "+trainer.min_steps=5": "is above trainer.max_steps=4",
    "+trainer.logger=false": "Use logger=NAME",
    "trainer.precision=bf16-true": "Use bf16-mixed",
    "trainer.precision=8": "trainer.precision=8 is not allowed",
    "optimizer=sgd optimizer.betas=[0.9,0.9]": "optimizer.betas is not a setting",
    "+data.workers=2": "data.workers is not a setting",
    "+data.workers={}": "data.workers is not a setting",
    "+data._workers=2": "data._workers is not a setting",
    "model.activation=tanh": "one of relu, gelu, silu",
    "model._target_=__main__.Mine": "move it to a file",
    "hydra/sweeper=optuna": "hydra/sweeper=optuna is refused",
    "hydra.mode=RUN seed=0,1": "hydra.mode=RUN allows one run",
    "hydra.job.chdir=true": "hydra.job.chdir is refused",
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
    "pe=cope task.length=256 data.batch_size=4096 model.heads=32 data.test_rows=2": "lower data.batch_size",
    "trainer.devices=[0]": "the number of GPUs is 0",
    "+trainer.determinstic=true": "Did you mean deterministic?",
    "+trainer.gradient_clip_algorithm=best": "Check trainer.gradient_clip_val, trainer.gradient_clip_algorithm",
    "trainer.precision=16-mixed": "needs a GPU",
    "model=deepsets pool=cls": "use model=transformer",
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
    with composing(None) as composer:
        config, _ = composer.job_config(["task=file"])
        composer.apply(composer.parse(with_quotes(f"{name}={text}", multirun=False)), config)
    assert config.task[name.removeprefix("task.")] == text


def test_lists_of_columns():
    with composing(None) as composer:
        columns = composer.parse(with_quotes("task.input=[Größe (cm), -1,'a,b',1:3]", False)).value()
    assert columns == ["Größe (cm)", -1, "a,b", "1:3"]
