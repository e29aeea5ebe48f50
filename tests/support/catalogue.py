"""Every packaged option, built from its YAML, so that a new one is tested without being listed."""

import functools
import re

import pytest
import torch
import yaml
from lab import ROOT

from permlab import Spec
from permlab.training.model_builder import build_predictor

TOKENS = Spec(outputs=3, max_length=12, vocab_size=20)

COUNTED_POSITIONS = ["index", "random"]  # the others come from the data


def options(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


def each_pe_with(masks):
    """Every pair. Those that are not slow have each PE with the causal mask, and with one of the others in turn."""
    others = [mask for mask in masks if mask != "causal"]
    return [
        pytest.param(pe, mask, marks=() if mask in ("causal", others[index % len(others)]) else pytest.mark.slow)
        for index, pe in enumerate(options("pe"))
        for mask in masks
    ]


@functools.cache
def _option(group, name):
    node = yaml.safe_load((ROOT / "conf" / group / f"{name}.yaml").read_text())
    node = (_option(group, node.pop("defaults")[0]) if "defaults" in node else {}) | node
    usual = {key: re.fullmatch(r"\$\{oc\.select:.*,(.*)\}", str(value)) for key, value in node.items()}
    return {
        key: yaml.safe_load(usual[key][1]) if usual[key] else value for key, value in node.items() if key != "_limits_"
    }


def model_of(spec=TOKENS, seed=0, model="transformer", pe="none", positions="index", mask="none", pool="mean", **sizes):
    parts = {
        group: name if isinstance(name, dict) else _option(group, name)
        for group, name in {"pe": pe, "positions": positions, "mask": mask, "pool": pool}.items()
    }
    node = {name: parts.get(name, value) for name, value in _option("model", model).items()}
    return build_predictor({"seed": seed, "model": node | sizes, **parts}, spec)


def lively(model):
    """In float64 and evaluation mode, with no table left at zero."""
    with torch.no_grad():
        for weight in model.double().parameters():
            weight += 0.2 * torch.randn_like(weight)
    return model.eval()
