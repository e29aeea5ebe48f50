import re
import shutil

import pytest
import torch
from lab import PLUGINS, ROOT

import permlab

MODEL = """
    from torch import nn

    class Mine(nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.table = nn.Embedding(spec.vocab_size, spec.outputs)

        def forward(self, inputs, valid):
            return {}
"""
WORKING = MODEL.format("(self.table(inputs) * valid[..., None]).sum(1)")


def plug_in(lab, code, folder="mine"):
    lab.write(f"{folder}/mine.py", code)
    lab.write(f"{folder}/model/mine.yaml", "_target_: mine.Mine")
    return f"--config-dir={folder}", "model=mine"


@pytest.mark.slow
def test_the_examples_learn(lab):
    lab.train("-m", PLUGINS, "task=direction", "model=gru,transformer", "pe=side", "trainer.max_steps=80")
    assert [result["metrics"]["test/accuracy"] > 0.95 for result in lab.results()] == [True, True]


@pytest.mark.audits
def test_a_task_a_mask_and_a_pooling(lab):
    lab.train(PLUGINS, "task=ends", "mask=chunks", "pool=soft_max")
    symmetry = lab.results()[0]["symmetry"]
    assert (symmetry["group"], symmetry["order"], symmetry["faults"]) == ("other", 2**5 * 120, [])


@pytest.mark.audits
def test_the_users_option_wins_and_the_sweep_says_so(lab):
    lab.write("mine/pe/rope.yaml", "_target_: permlab.nn.Alibi")
    lab.write("mine/config.yaml", "something: else")
    assert "in place of the packaged option" in lab.train("--config-dir=mine", "pe=rope").out
    assert lab.results()[0]["symmetry"]["group"] == "reversal"


def test_a_group_of_hand_picked_cells(lab):
    for name, pe, mask in (("a", "rope", "none"), ("b", "none", "causal")):
        lab.write(
            f"mine/cell/{name}.yaml",
            f"# @package _global_\ndefaults:\n  - override /pe: {pe}\n  - override /mask: {mask}\n",
        )
    lab.train("-m", "--config-dir=mine", "+cell=a,b")
    assert {(result["choices"]["pe"], result["choices"]["mask"]) for result in lab.results()} == {
        ("rope", "none"),
        ("none", "causal"),
    }


@pytest.mark.parametrize(
    ("code", "message", "line"),
    [
        ("import absent_library", "No module named 'absent_library'", 1),
        ("def (", "SyntaxError", None),
        ("Other = 1", "has no attribute 'Mine'", None),
        ("raise SystemExit(0)", "cannot import mine.Mine", 1),
        (MODEL.format("self.table(inputs)"), "return a tensor of shape (batch, spec.outputs)", None),
        (MODEL.format("1 / 0"), "ZeroDivisionError", 10),
    ],
)
@pytest.mark.parametrize("where", ["seed=0", "seed=0,1"])
def test_a_broken_plugin_is_named_with_its_own_traceback(lab, code, message, line, where):
    text = lab.train(*plug_in(lab, code), "-m", where, status=1, traceback=bool(line)).text
    assert message in text and re.findall(r'File ".*/(.*)", line (\d+)', text) == [("mine.py", str(line))] * bool(line)
    assert "Traceback" in (lab.folders()[0] / "traceback.txt").read_text()


@pytest.mark.audits
def test_a_leak_is_reported(lab):
    assert "padding_leak" in lab.train(*plug_in(lab, MODEL.format("self.table(inputs).mean(1)"))).out


def test_loading_after_the_code_has_moved(lab):
    lab.train(*plug_in(lab, WORKING))
    (run,), tokens = lab.folders(), torch.randint(20, (2, 10))
    expected = permlab.load(run, trust=True)(tokens)
    shutil.move(lab.folder / "mine", lab.folder / "moved")
    assert permlab.load(run, trust=True)(tokens).equal(expected)
    assert permlab.load(run, config_dir="moved")(tokens).equal(expected)
    plug_in(lab, WORKING.replace("sum(1)", "sum(1) * 2"), "edited")
    assert permlab.load(run, config_dir="edited")(tokens).equal(expected)
    (copy,) = run.glob("code/**/*.py")
    copy.write_text(copy.read_text().replace("sum(1)", "sum(1) * 2"))
    with pytest.raises(permlab.PermlabError, match=r"mine\.py"):
        permlab.load(run, trust=True)


def test_an_edit_to_the_plugin_or_what_it_imports_reruns_it(lab):
    lab.write("mine/helper.py", "VALUE = 1")
    choices = plug_in(lab, "    import helper" + WORKING)
    lab.train(*choices)
    lab.write("mine/unrelated.py", "VALUE = 1")
    assert "Skipping 1" in lab.train(*choices).out
    lab.write("mine/helper.py", "VALUE = 2")
    assert "the plug-in code in helper.py changed" in lab.train(*choices).out
    assert (
        len(list(lab.out.glob(".replaced/*/result.json")))
        == len(lab.results())
        == len(list(lab.out.rglob("*tfevents.[0-9]*")))
        == 1
    )


def test_every_packaged_target_is_public():
    texts = (path.read_text() for path in (ROOT / "conf").rglob("*.yaml"))
    targets = [target for text in texts for target in re.findall(r"_target_: (permlab[\w.]+)", text)]
    assert len(targets) > 30
    for _, module, name in (target.split(".") for target in targets):
        assert name in getattr(permlab, module).__all__


def test_an_edit_during_a_sweep_is_not_stored_under_the_old_fingerprint(lab):
    editing = WORKING.replace("super().__init__()", "super().__init__(); Path(__file__).write_text('edited = True')")
    text = lab.train("-m", "seed=0,1", *plug_in(lab, "    from pathlib import Path" + editing), status=1).text
    assert "mine.py has changed since the sweep started" in text and len(lab.results()) == 1


def test_a_typo_displaces_no_result(lab):
    choices = plug_in(lab, WORKING)
    lab.train(*choices)
    assert "SyntaxError" in lab.train(*plug_in(lab, WORKING + "    oops("), status=1).text
    assert "Skipping 1" in lab.train(*plug_in(lab, WORKING)).out


def with_table(table, use):
    code = MODEL.format(f"(self.table(inputs) + {use}).mean(1)")
    return code.replace("super().__init__()", f"super().__init__(); import torch; self.places = {table}")


@pytest.mark.parametrize(
    "code",
    [
        with_table("nn.Embedding(spec.max_length, 2)", "self.places(valid.cumsum(1) - 1)"),
        with_table("nn.Parameter(torch.randn(1, 12, 2))", "self.places[:, : valid.shape[1]]"),
        with_table("torch.randn(12, 2)", "self.places[valid.cumsum(1) - 1]"),
    ],
    ids=["embedding", "sliced", "indexed"],
)
def test_a_length_past_a_table_or_a_probe_that_does_not_apply_costs_no_scores(lab, code):
    out = lab.train(*plug_in(lab, code), "task.test_lengths=[5,30]", "probe=true").out
    metrics = lab.results()[0]["metrics"]
    assert (metrics["test/accuracy@5"], metrics["test/accuracy@30"]) == (0.5, None)
    assert "probe was left out" in out


@pytest.mark.parametrize("bug", ["undefined", "inputs.absent", "len(5)"])
def test_a_bug_at_a_further_length_fails_the_run_before_training(lab, bug):
    mistaken = WORKING.replace("return ", f"return {bug} if inputs.shape[1] > 10 else ")
    text = lab.train(*plug_in(lab, mistaken), "task.test_lengths=[30]", status=1, traceback=True).text
    assert bug in text and "no score at length" not in text and "Training" not in text


def test_an_error_that_a_length_could_cause_is_named_and_logged(lab):
    mistaken = WORKING.replace("return ", "return inputs.view(-1, 7) if inputs.shape[1] > 10 else ")
    assert "RuntimeError: shape '[-1, 7]'" in lab.train(*plug_in(lab, mistaken), "task.test_lengths=[30]").out
    assert 'mine.py", line 10' in (lab.folders()[0] / "run.log").read_text()


def test_a_layer_that_takes_whole_rows_has_no_score_at_other_lengths(lab):
    code = with_table("nn.Linear(2 * spec.max_length, 2)", "self.places(self.table(inputs).flatten(1))[:, None]")
    lab.train(*plug_in(lab, code), "task.test_lengths=[5,30]")
    assert [lab.results()[0]["metrics"][f"test/accuracy@{length}"] for length in (5, 30)] == [None, None]


def test_limits_go_with_the_class(lab):
    lab.write("mine/model/copied.yaml", "_target_: permlab.nn.Transformer\nlayers: -1")
    assert "model.layers=-1 is not allowed" in lab.train("--config-dir=mine", "model=copied", status=2).text
    assert lab.train("model._target_=other.Model", "model.heads=5", "--cfg").status == 0
    lab.write("mine/model/own.yaml", "_target_: other.Model\nsize: 9\n_limits_: {size: {whole: [1, 8]}}")
    assert "from 1 to 8" in lab.train("--config-dir=mine", "model=own", status=2).text


def test_fractions_are_not_taken_for_classes(lab):
    lab.write("ends.py", (ROOT / "examples/plugins/ends.py").read_text().replace(".long()", ".float() / 2"))
    lab.write("task/ends.yaml", "_target_: ends.RisingEnds")
    assert "regression=True" in lab.train("--config-dir=.", "task=ends", status=1).text


def test_a_folder_that_was_taken_for_a_module_does_not_hide_it_later(lab):
    choices = plug_in(lab, WORKING)
    (lab.folder / "mine/mine.py").unlink()
    assert "cannot import mine.Mine" in lab.train(*choices, status=1).text
    lab.train(*plug_in(lab, WORKING))
