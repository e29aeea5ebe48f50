"""A damaged run gives the answer that it gave before, or a refusal. A sweep trains it again."""

import json
import os
import shutil
import zipfile

import numpy as np
import pytest
import torch
from lab import ON_CPU, ROOT, SMALL, noise, write_noise

import permlab

FILE = ["task=file", "task.path=rows.csv", "model.width=8", "model.layers=1"]
CHECKED = ["checkpoint.ckpt", "encoding.json", "result.json", "row_ids.npz", "test_rows.npz"]


@pytest.fixture
def run(lab):
    write_noise(lab, "rows.csv", noise(60))
    write_noise(lab, "new.csv", noise(12, seed=1))
    lab.train(*FILE)
    return lab.folders()[0]


def change_a_tensor(checkpoint):
    contents = bytearray(checkpoint.read_bytes())
    with zipfile.ZipFile(checkpoint) as archive:
        largest = max((archive.read(name) for name in archive.namelist() if "/data/" in name), key=len)
    contents[contents.index(largest) + 3] ^= 0x40
    checkpoint.write_bytes(contents)
    torch.load(checkpoint, weights_only=True)  # torch itself does not notice


def is_refusal(outcome, name):
    error = outcome.err.splitlines()[-1]
    return outcome.status == 2 and error.startswith("Error: ") and name in error and "Traceback" not in outcome.text


def answers(lab, run):
    """Of each command, its outcome and what it gave."""
    commands = [
        ["predict", run, "new.csv"],
        ["evaluate", run, "--json"],
        ["evaluate", "out", "task.test_path=rows.csv", "--json"],
        ["audit", run, "--data=new.csv", "--json"],
        ["audit", run, "--json", "--length=3"],
        ["inspect", run, "-o", "page.html"],
    ]
    found = [(outcome := lab.command(*command), outcome.out) for command in commands]
    found[-1] = found[-1][0], (lab.folder / "page.html").read_text()
    return found


@pytest.mark.slow
def test_after_any_damage_each_command_answers_as_before_or_refuses(lab, run):
    expected = [answer for _, answer in answers(lab, run)]
    lab.command("report", "out")
    cells = lab.summary()["cells"]
    source = np.random.default_rng(0)
    for file in [*sorted(run.iterdir()), lab.out / ".sweeps/latest.json"]:
        whole = file.read_bytes()
        # Random bytes seldom leave valid JSON, so digits are changed too.
        digits = [place for place, byte in enumerate(whole) if chr(byte) in "12345678"]
        for attempt in range(6 if file.name in CHECKED else 1):
            damaged = bytearray(whole)
            for place in source.choice(digits if attempt % 2 else len(whole), 1 + attempt % 3):
                damaged[place] = damaged[place] + 1 if attempt % 2 else damaged[place] ^ source.integers(1, 256)
            file.write_bytes(damaged)
            for (outcome, answer), before in zip(answers(lab, run), expected, strict=True):
                assert (outcome.status == 0 and answer == before) or is_refusal(outcome, file.name), outcome.text
            assert lab.command("report", "out").status == 0
            summary = lab.summary()
            assert summary["cells"] == cells or (not summary["cells"] and file.name in summary["damaged"][0])
        file.write_bytes(whole)


def test_changed_weights_are_neither_used_nor_reused(lab, run):
    before = lab.results()[0]["metrics"]
    change_a_tensor(run / "checkpoint.ckpt")
    assert is_refusal(lab.command("predict", run, "new.csv"), "checkpoint.ckpt")
    assert is_refusal(lab.train(*FILE, f"init_from={run}", status=2), "checkpoint.ckpt")
    with pytest.raises(permlab.PermlabError, match="is damaged"):
        permlab.load(run)
    (other,) = permlab.train(*FILE, *SMALL, ON_CPU, "metrics=f1", output_dir="out", progress=False).runs
    assert other["training"]["reused_from"] is None and other["metrics"].items() >= before.items()


@pytest.mark.parametrize("name", CHECKED)
def test_a_sweep_trains_a_damaged_run_again(lab, run, name):
    before = lab.results()[0]["metrics"]
    damages = [lambda file: os.truncate(file, file.stat().st_size // 2), os.remove]
    for damage in damages[:1] if name == "result.json" else damages:
        damage(run / name)
        assert is_refusal(lab.command("evaluate", run), name)
        assert f"Running 1 again: its {name} is" in lab.train(*FILE).out
        assert permlab.evaluate(run)[0]["metrics"] == before


def test_the_second_best_run_does_not_stand_in_for_a_damaged_one(lab, run):
    lab.train(*FILE, "seed=1")
    (run / "result.json").write_text((run / "result.json").read_text().replace('"steps": 4', '"steps": 5'))
    for command in (["predict", "out", "new.csv"], ["evaluate", "out"]):
        assert is_refusal(lab.command(*command), "result.json")


def test_a_result_that_is_only_indented_otherwise_is_whole(lab, run):
    (run / "result.json").write_text(json.dumps(lab.results()[0], sort_keys=True, indent=4))
    assert "Skipping 1 of 1" in lab.train(*FILE).out


@pytest.mark.parametrize(
    ("release", "pattern"), [("format_1", "*pe=none*"), ("release_1_1", "*tickets*"), ("release_1_2", "*visits*")]
)
def test_damage_to_a_run_without_checksums_is_found_too(lab, release, pattern):
    (stored,) = (ROOT / "tests/fixtures" / release / "runs").glob(pattern)
    encoding = json.loads((stored / "encoding.json").read_bytes())
    damages = [("checkpoint.ckpt", change_a_tensor), ("test_rows.npz", lambda file: os.truncate(file, 300))]
    damages += [("encoding.json", os.remove)]
    for key in encoding.keys() - {"side"}:
        lacking = json.dumps({name: value for name, value in encoding.items() if name != key})
        damages.append(("encoding.json", lambda file, text=lacking: file.write_text(text)))
    for name, damage in damages:
        run = shutil.copytree(stored, lab.folder / "run", dirs_exist_ok=True)
        damage(run / name)
        assert is_refusal(lab.command("inspect", run), name)
