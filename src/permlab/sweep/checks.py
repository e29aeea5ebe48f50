"""What can be known to be wrong with a run's config before anything is imported."""

import math
from pathlib import Path
from typing import Any

import yaml

from permlab.errors import SettingError
from permlab.limits import check_file_size, check_limits
from permlab.runs.plan import GROUPS, flatten, settings_of
from permlab.sweep.composer import PACKAGED, suggestion

_SECTIONS = ("data", "trainer", "optimizer")
_BASE = yaml.safe_load((PACKAGED / "config.yaml").read_text(encoding="utf-8"))
FIXED_SETTINGS = list(flatten({name: _BASE[name] for name in (*_SECTIONS, "seed", "probe")}))
SEVERAL_DEVICES = (
    "Several devices for one run are not supported, since each would start the whole sweep again. Give each run one "
    "device: start one sweep per GPU with trainer.devices=[0], [1] and so on, or use hydra/launcher=submitit_slurm."
)


def check_config(config: dict[str, Any]) -> None:
    _check_storable("", config)
    settings = settings_of(config)
    for group in GROUPS:
        node = config.get(group)
        if (node is not None or group in ("task", "model")) and not isinstance(settings.get(f"{group}._target_"), str):
            raise SettingError(f"{group}: its YAML needs a line such as `_target_: my_file.MyClass`.")
    _check_devices(settings)
    for name in FIXED_SETTINGS:
        if name not in settings and name != "trainer.checkpoint_seconds":
            raise SettingError(f"{name} is missing: give it a value.")
    for name in settings:
        if name.partition(".")[0] in _SECTIONS and name not in FIXED_SETTINGS:
            raise SettingError(f"{name} is not a setting.{suggestion(name, FIXED_SETTINGS)} See --help.")
    # A plug-in may give a name such as `width` another meaning. Lengths and vocabularies mean the same everywhere.
    own = [group for group in GROUPS[1:] if not str(settings.get(f"{group}._target_")).startswith("permlab.")]
    checked = {name: value for name, value in flatten(config).items() if name.partition(".")[0] not in own}
    if not settings["task._target_"].startswith("permlab."):
        shared = ("task.length", "task.min_length", "task.test_lengths", "task.vocab_size")
        checked = {name: value for name, value in checked.items() if not name.startswith("task.") or name in shared}
    check_limits(checked)
    for name in ("task.path", "task.test_path"):
        if settings.get(name) and settings["task._target_"].startswith("permlab."):
            if not Path(settings[name]).is_file():
                raise SettingError(f"{name}={settings[name]} is not a file: check the path.")
            check_file_size(Path(settings[name]))


def _check_devices(settings: dict[str, Any]) -> None:
    devices = settings.get("trainer.devices", 1)
    one = devices == 1 or (isinstance(devices, list) and len(devices) == 1 and type(devices[0]) is int)
    if not one or "trainer.strategy" in settings or "trainer.num_nodes" in settings:
        raise SettingError(f"trainer.devices={devices}: {SEVERAL_DEVICES}" if not one else SEVERAL_DEVICES)


def _check_storable(name: str, value: Any) -> None:
    """A config goes to its run as JSON, and must come out the same."""
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        raise SettingError(f"{name}={value!r} is not allowed: use a finite number or text.")
    for key, item in value.items() if isinstance(value, dict) else ():
        if not isinstance(key, str):
            raise SettingError(f"{name} has the key {key}, which is not text: put it in quotes, or use a list.")
        _check_storable(f"{name}.{key}".lstrip("."), item)
    for item in value if isinstance(value, list) else ():
        _check_storable(name, item)
