"""From a run's config to its model."""

import itertools
import re
from typing import Any

import torch
from torch import nn

from permlab.data import Splits
from permlab.data.cells.tokenising import SEPARATOR
from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.nn.predictor import second_argument
from permlab.nn.twin import Twin
from permlab.runs.plugins import locate
from permlab.spec import Spec
from permlab.targets import SHARED_SIZES, build, takes
from permlab.usual_order import habitual_ranks

_BATCHES_FOR_A_HABIT = 500


def unused_parts(spec: Spec) -> list[str]:
    """The parts that these data leave without effect. A plan cannot know of them for a file, or without `_ignores_`."""
    return ["pool"] if spec.per_element else []


def _without_part(config: dict[str, Any], part: str) -> dict[str, Any]:
    models_copy = {part: None} if part in config["model"] else {}
    return config | {part: None, "model": config["model"] | models_copy}


def build_predictor(config: dict[str, Any], spec: Spec) -> Predictor:
    """The untrained model of a run."""
    known = {name: config["model"][name] for name in SHARED_SIZES if config["model"].get(name) is not None}
    for part in unused_parts(spec):
        if config.get(part):
            config = _without_part(config, part)
    longest = spec.max_length + (config.get("pool") or {}).get("_extra_positions_", 0)
    known["max_positions"] = (config.get("positions") or {}).get("bound") or longest
    takes_spec = takes(locate(config["model"]["_target_"], "model"), "spec")
    node = config["model"] | ({"spec": spec} if takes_spec else {})
    model = build(node, "model", config["seed"], known | {"spec": spec})
    if not isinstance(model, nn.Module):
        raise SettingError(f"model: {config['model']['_target_']} gave a {type(model).__name__}; make it an nn.Module.")
    # In a module that was not written for permlab, an optional second argument may mean anything.
    second = second_argument(model)
    takes_valid = bool(second and (takes_spec or second.name == "valid" or second.default is second.empty))
    if second and takes_valid and not takes_spec and re.search("pad|len", second.name):
        raise SettingError(
            f"model: the second argument of its forward is `{second.name}`, and permlab would give it `valid`: bools "
            "(rows, length), true for real elements. Take that, and work the other out from it."
        )
    if spec.coordinates and not takes(model.forward, "coordinates"):
        raise SettingError(
            f"model: positions={spec.coordinates} come with the data, so its forward must take `coordinates`, (rows, "
            "length), and hand them to its positions."
        )
    if config.get("twin"):
        return Predictor(Twin(model, spec, takes_valid), spec, takes_valid=True)
    return Predictor(model, spec, takes_valid)


def take_habit(twin: Twin, splits: Splits) -> None:
    """Set a twin's standard order to the one that the training rows usually have."""
    batches = list(itertools.islice(splits.train(0), _BATCHES_FOR_A_HABIT))
    lengths = torch.cat([batch.valid.sum(1) for batch in batches]).numpy()
    elements = torch.cat([batch.inputs[batch.valid] for batch in batches]).reshape(lengths.sum(), -1).numpy()
    for ranks, codes in zip(twin.ranks, elements.T[: len(twin.ranks)].astype(int), strict=True):
        ranks.copy_(torch.from_numpy(habitual_ranks(codes, lengths, len(ranks))))
    words = ((splits.encoding or {}).get("vocabulary") or [[]])[0]
    twin.separator.fill_(words.index(SEPARATOR) + 1 if SEPARATOR in words else -1)
