"""Exported and compiled models are right on rows unlike their example."""

import subprocess
import sys
import warnings

import pytest
import torch
from catalogue import lively, model_of, options
from torch.testing import assert_close

from permlab import SettingError, Spec, nn
from permlab.nn.wrappers import Twin

TOKENS = Spec(outputs=3, max_length=40, vocab_size=20)
MASKS = options("mask")
QUICK = ["alibi"]


def tokens(rows, length):
    return torch.randint(20, (rows, length))


def exported(model, example):
    any_size = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    return torch.export.export(model, example, dynamic_shapes=(any_size, any_size))


def check(model, rows_of=tokens, length=70):
    model, example = lively(model).float(), (rows_of(2, 12), torch.ones(2, 12, dtype=torch.bool))
    inputs, valid = rows_of(3, length), torch.rand(3, length) < 0.7
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    with warnings.catch_warnings(action="error", category=UserWarning):
        compiled(*example)
        for traced in (exported(model, example).module(), compiled):
            assert_close(traced(inputs, valid), model(inputs, valid), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("pe", "mask"),
    [
        pytest.param(pe, mask, marks=() if pe in QUICK and mask == "causal" else pytest.mark.slow)
        for index, pe in enumerate(options("pe"))
        for mask in ("causal", MASKS[1 + index % (len(MASKS) - 1)])
    ],
)
def test_every_pe(pe, mask):
    check(model_of(TOKENS, pe=pe, mask=mask, layers=1), length=40 if pe == "learned" else 70)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parts",
    [
        *({"pool": pool, "mask": "causal"} for pool in options("pool")),
        *({"model": model} for model in options("model")),
        {"model": "set_transformer", "inducing_points": 4},
        {"pool": "cls"},
        {"scalable_softmax": True, "mask": "causal"},
    ],
    ids=str,
)
def test_other_parts(parts):
    check(model_of(TOKENS, layers=1, **parts))


def with_times(rows, length):
    return torch.stack([tokens(rows, length), torch.rand(rows, length, dtype=torch.float64).cumsum(1)], -1)


@pytest.mark.slow
def test_other_inputs():
    reals = Spec(outputs=1, max_length=40, features=3, regression=True, level_channel=0, input_mean=(1, 2, 3))
    check(model_of(reals, pe="rope"), lambda rows, length: torch.randn(rows, length, 3))
    timed = Spec(outputs=3, max_length=40, vocab_size=20, coordinates="time")
    check(model_of(timed, pe="alibi", positions="time", mask="causal"), with_times)
    check(model_of(Spec(outputs=30, max_length=40, vocab_size=20, ranking=True, item_classes=(-1, *range(19)))))
    check(nn.Predictor(Twin(model_of(TOKENS, pe="rope").model, TOKENS), TOKENS))


def test_random_positions_are_refused():
    with pytest.raises(SettingError, match="positions=random"):
        exported(model_of(pe="rope", positions="random"), (tokens(2, 12), torch.ones(2, 12, dtype=torch.bool)))


@pytest.mark.slow
def test_an_exported_model_runs_without_permlab(tmp_path):
    model, inputs, valid = model_of(pe="fox", mask="causal").eval(), tokens(3, 9), torch.rand(3, 9) < 0.7
    torch.export.save(exported(model, (tokens(2, 12), torch.ones(2, 12, dtype=torch.bool))), tmp_path / "model.pt2")
    torch.save((inputs, valid, model(inputs, valid)), tmp_path / "rows.pt")
    code = (
        "import sys, torch; sys.modules['permlab'] = None; *rows, expected = torch.load('rows.pt'); "
        "torch.testing.assert_close(torch.export.load('model.pt2').module()(*rows), expected)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
