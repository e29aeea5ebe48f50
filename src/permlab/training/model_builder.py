"""Building the model that a config describes. It is not in builders.py, so that loading needs no Lightning."""

import re
from typing import Any

from torch import nn

from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.nn.predictor import PaddedInputs, second_argument, takes_attention_mask
from permlab.nn.wrappers import Twin
from permlab.runs.plugins import locate
from permlab.runs.targets import SHARED_SIZES, build, takes
from permlab.spec import Spec


def build_predictor(config: dict[str, Any], spec: Spec) -> Predictor:
    """Return the untrained model that a run's config describes, wrapped for a task with this spec."""
    node = dict(config["model"])
    target = node["_target_"]
    pool = config.get("pool") or {}
    if spec.per_element:  # such a task has no pooling, which for a file is known only after reading it
        pool = {}
        if "pool" in node:
            node["pool"] = None

    longest = spec.max_length + pool.get("_extra_positions_", 0)
    known_arguments = {name: node[name] for name in SHARED_SIZES if node.get(name) is not None} | {
        "spec": spec,
        "max_positions": (config.get("positions") or {}).get("bound") or longest,
        "num_labels": spec.outputs,  # this and the next are for Hugging Face's models
        "vocab_size": spec.vocab_size,
    }
    takes_spec = takes(locate(target, "model"), "spec")
    if takes_spec and not target.startswith("transformers."):  # its factories have **kwargs, yet fail on unknown ones
        node["spec"] = spec
    model = build(node, "model", config["seed"], known_arguments)

    if not isinstance(model, nn.Module):
        raise SettingError(f"model: {target} gave a {type(model).__name__}. Make it an nn.Module.")
    if spec.coordinates and not takes(model.forward, "coordinates"):
        raise SettingError(
            f"model: with positions={spec.coordinates}, the positions come from the data. So its forward must take "
            "`coordinates`, of the shape (rows, length), and pass them to its `positions` module."
        )
    takes_valid = takes_attention_mask(model) or _takes_valid(model, is_written_for_permlab=takes_spec)
    pad = (config.get("task", {}).get("_batch_") or {}).get("pad")
    if not takes_valid and pad not in (None, "auto"):
        model = PaddedInputs(model, pad, spec.max_length)
        takes_valid = True
    if config.get("twin"):
        model = Twin(model, spec, takes_valid)
        takes_valid = True

    predictor = Predictor(model, spec, takes_valid)
    # The Trainer would convert it too, but loading float64 weights before that would round them.
    return predictor.double() if config.get("trainer", {}).get("precision") == "64-true" else predictor


def _takes_valid(model: nn.Module, is_written_for_permlab: bool) -> bool:
    """Return True if the model's `forward` should get `valid` as its second argument."""
    second = second_argument(model)
    if second is None:
        return False
    if is_written_for_permlab:
        return True
    if second.name != "valid" and second.default is not second.empty:  # an optional argument could mean anything
        return False
    if re.search("pad|len", second.name):
        raise SettingError(
            f"model: the second argument of its forward is `{second.name}`, but permlab passes `valid` there: booleans "
            f"of the shape (rows, length), true for real elements. Take `valid`, and compute `{second.name}` from it."
        )
    return True
