"""The model that a config describes. It needs no Lightning, so that loading a model does not wait for that import."""

import re
from typing import Any

from torch import nn

from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.nn.predictor import PaddedInputs, second_argument, takes_attention_mask
from permlab.nn.twin import Twin
from permlab.runs.plugins import locate
from permlab.runs.targets import SHARED_SIZES, build, takes
from permlab.spec import Spec


def build_predictor(config: dict[str, Any], spec: Spec) -> Predictor:
    """The untrained model that a config describes."""
    for part in unused_parts(spec):
        model_override = {part: None} if part in config["model"] else {}
        config = config | {part: None, "model": config["model"] | model_override}
    longest = spec.max_length + (config.get("pool") or {}).get("_extra_positions_", 0)
    known = {name: config["model"][name] for name in SHARED_SIZES if config["model"].get(name) is not None} | {
        "spec": spec,
        "max_positions": (config.get("positions") or {}).get("bound") or longest,
        "num_labels": spec.outputs,  # these two are for Hugging Face's models
        "vocab_size": spec.vocab_size,
    }
    takes_spec = takes(locate(config["model"]["_target_"], "model"), "spec")
    node = config["model"] | ({"spec": spec} if takes_spec and not _is_transformers_target(config["model"]) else {})
    model = build(node, "model", config["seed"], known)
    if not isinstance(model, nn.Module):
        raise SettingError(f"model: {config['model']['_target_']} gave a {type(model).__name__}; make it an nn.Module.")
    if spec.coordinates and not takes(model.forward, "coordinates"):
        raise SettingError(
            f"model: positions={spec.coordinates} come with the data, so its forward must take `coordinates`, (rows, "
            "length), and hand them to its positions."
        )
    takes_valid = takes_attention_mask(model) or _takes_valid(model, is_made_for_permlab=takes_spec)
    pad = (config.get("task", {}).get("_batch_") or {}).get("pad")
    if not takes_valid and pad not in (None, "auto"):
        model, takes_valid = PaddedInputs(model, pad, spec.max_length), True
    if config.get("twin"):
        model, takes_valid = Twin(model, spec, takes_valid), True
    return Predictor(model, spec, takes_valid)


def unused_parts(spec: Spec) -> list[str]:
    """Tasks with an output for each element use no pooling. For a file, that is known only after reading it."""
    return ["pool"] if spec.per_element else []


def _is_transformers_target(node: dict[str, Any]) -> bool:
    """Its factories take any keyword, and fail on one that they do not know."""
    return bool(node["_target_"].startswith("transformers."))


def _takes_valid(model: nn.Module, is_made_for_permlab: bool) -> bool:
    """In a module that was not written for permlab, an optional second argument may mean anything."""
    second = second_argument(model)
    if second is None or is_made_for_permlab:
        return second is not None
    if second.name != "valid" and second.default is not second.empty:
        return False
    if re.search("pad|len", second.name):
        raise SettingError(
            f"model: the second argument of its forward is `{second.name}`, and permlab would give it `valid`: bools "
            "(rows, length), true for real elements. Take that, and work the other out from it."
        )
    return True
