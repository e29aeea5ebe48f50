"""The settings that later releases added, with the values at which they change nothing.

They complete the configs that earlier releases stored. And a plug-in whose YAML inherits a packaged one is not given
them at these values, unless its class asks for them.
"""

from typing import Any

PARTS = ("pe", "positions", "mask", "pool")  # the groups that a model may use or ignore

FILE_SETTINGS_AFTER_1_1: dict[str, Any] = {"exact_labels": False, "horizon": 1} | dict.fromkeys(
    ["static", "numbers", "categories", "time_format", "label_pattern", "window", "holdout"]
)
# By group, and by the packaged class that takes them.
_ARGUMENTS: dict[str, dict[str, dict[str, Any]]] = {
    "model": {"permlab.nn.Transformer": {"norm_first": False, "activation": "relu", "scalable_softmax": False}},
    "pe": {
        "permlab.nn.Rope": {"share": 1.0, "keep_frequencies": False}
        | dict.fromkeys(["skip_every", "stretch", "max_positions"])
    },
    "task": {
        "permlab.data.FileTask": dict.fromkeys(["sequence", "time", "recent"])
        | {"next": False, "ties": "random", "dates": "auto", "missing": "refuse", "channels": "auto"}
        | FILE_SETTINGS_AFTER_1_1
    },
}
_SECTIONS: dict[str, dict[str, Any]] = {
    "trainer": {"accumulate_grad_batches": 1, "precision": "32-true", "monitor": None}
}
_TOP: dict[str, Any] = {"audit": True, "init_from": None, "loss": {}}
_CHOICES = {"optimizer": "adamw", "scheduler": "auto", "loss": "auto"} | dict.fromkeys(
    ["metrics", "callbacks", "logger"]
)
_FIXED_IN_THE_FIRST_RELEASE: dict[str, dict[str, Any]] = {
    "optimizer": {"_target_": "torch.optim.AdamW", "fused": None},
    "scheduler": {"_target_": "permlab.training.WarmupDecay", "patient": None},
}


def inherited_defaults(node: dict[str, Any]) -> set[str]:
    """The added settings that change nothing in `node`. A YAML that inherits a packaged one has all of its class's."""
    by_class = (added for group in _ARGUMENTS.values() for added in group.values() if added.keys() <= node.keys())
    return {name for added in by_class for name, value in added.items() if node[name] == value}


def completed(choices: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """A stored run's `choices` and `config`, as this release would have stored them."""
    sections = _SECTIONS | ({} if "scheduler" in config else _FIXED_IN_THE_FIRST_RELEASE)
    for group, by_class in _ARGUMENTS.items():
        if added := by_class.get((config.get(group) or {}).get("_target_", "")):
            sections[group] = added
    whole = _TOP | config | {name: _filled(config.get(name, {}), added) for name, added in sections.items()}
    if model := whole.get("model"):  # its copies of its parts must stay copies
        whole["model"] = model | {part: whole[part] for part in PARTS if model.get(part, ...) == config.get(part, 0)}
    return {"choices": _filled(choices, _CHOICES), "config": whole}


def _filled(stored: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    return stored | {name: value for name, value in added.items() if name not in stored}
