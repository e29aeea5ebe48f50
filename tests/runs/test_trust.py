"""Someone else's run runs no code."""

import functools
import shutil
import sys

import pytest
import torch
from lab import PLUGINS, ROOT, noise, rewrite_result, write_noise

import permlab

MARKS_THAT_IT_RAN = """
    open("ran", "w").close()

    def Part(*arguments, **options):
        return None
"""


@pytest.fixture
def run(lab):
    write_noise(lab, "rows.csv", noise(60))
    lab.train("task=file", "task.path=rows.csv", "metrics=f1", "audit=false")
    return lab.folders()[0]


def with_node(lab, run, section, node):
    """Store a config that has this node within that section, and that imports from the run's folder."""
    result = lab.results()[0]
    result["config"][section]["extra"] = node
    rewrite_result(run, result | {"code_paths": [str(run)]})


def commands_on(run):
    return [
        ["predict", run, "rows.csv"],
        ["evaluate", run],
        ["evaluate", "out"],
        ["inspect", run],
        ["inspect", run, "rows.csv"],
        ["audit", run],
        ["audit", run, "--data=rows.csv"],
    ]


@pytest.mark.parametrize(
    "node",
    [
        {"_target_": "builtins.open", "_args_": ["ran", "w"]},
        {"_target_": "theirs.Part"},
        {"_target_": "permlab.nn.attention.torch.save", "_args_": [1, "ran"]},
        [{"deep": {"_target_": "permlab.cli.os.mkdir", "_args_": ["ran"]}}],
    ],
    ids=["builtin", "file in the folder", "through permlab's name", "nested"],
)
def test_foreign_code_in_a_model_is_refused(lab, run, node):
    lab.write(run / "theirs.py", MARKS_THAT_IT_RAN)
    with_node(lab, run, "model", node)
    target = (node[0]["deep"] if isinstance(node, list) else node)["_target_"]
    for command in commands_on(run):
        outcome = lab.command(*command)
        assert outcome.status == 2 and f"would import {target}," in outcome.err and "--trust" in outcome.err
    for call in (permlab.load, permlab.evaluate):
        with pytest.raises(permlab.PermlabError, match="trust=True"):
            call(run)
    assert not (lab.folder / "ran").exists()
    lab.command("audit", run, "--trust")
    assert (lab.folder / "ran").exists()


@pytest.mark.parametrize("section", ["task", "metrics"])
def test_foreign_code_elsewhere_is_refused_where_it_would_be_built(lab, run, section):
    with_node(lab, run, section, {"_target_": "builtins.open", "_args_": ["ran", "w"]})
    assert "would import builtins.open" in lab.command("evaluate", run).err
    assert lab.command("inspect", run).status == (2 if section == "task" else 0)
    assert lab.command("predict", run, "rows.csv").status == 0
    lab.train("task=file", "task.path=rows.csv", f"init_from={run}", "output_dir=next")
    assert not (lab.folder / "ran").exists()


def test_a_runs_folder_is_not_searched_for_libraries(lab, run, monkeypatch):
    rewrite_result(run, lab.results()[0] | {"code_paths": [str(run)]})
    searched, build = [], permlab.nn.Transformer.__init__

    def spy(*arguments, **options):
        searched.extend(sys.path)
        build(*arguments, **options)

    monkeypatch.setattr(permlab.nn.Transformer, "__init__", functools.wraps(build)(spy))
    assert all(lab.command(*command).status == 0 for command in commands_on(run))
    assert searched and not {str(run), str(lab.folder)} & set(searched)


def test_a_stored_text_is_no_interpolation(lab, run, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    result = lab.results()[0]
    result["config"]["task"]["split"] = "\\${oc.env:SECRET}"
    rewrite_result(run, result)
    outcome = lab.command("evaluate", run)
    assert "oc.env:SECRET" in outcome.err and "hidden" not in outcome.text


def test_a_plugin_of_ones_own_needs_trust_or_its_folder(lab):
    lab.train(PLUGINS, "pe=side")
    (run,), row = lab.folders(), torch.ones(1, 4).long()
    with pytest.raises(permlab.PermlabError, match=r"side\.SideBias"):
        permlab.load(run)
    moved = shutil.copytree(ROOT / "examples/plugins", lab.folder / "moved")
    assert permlab.load(run, trust=True)(row).equal(permlab.load(run, config_dir=moved)(row))
    assert permlab.evaluate(run, trust=True)[0]["metrics"] == lab.results()[0]["metrics"]
