"""What can be known to be wrong with a run's config before anything is imported."""

import functools
import math
from typing import Any

from permlab.errors import SettingError, suggestion
from permlab.runs.fingerprint import MAIN
from permlab.runs.plan import GROUPS, PARTS, RUN_FOLDER, flatten, leaves
from permlab.scoring.metrics import BUILT_IN
from permlab.settings import Limit, packaged_options
from permlab.sweep.composer import BASE, without_limits

_ALWAYS_BUILT = ("task", "model", "learner", "optimizer", "scheduler")
_MOST_PARAMETERS = 500_000_000
_MOST_BATCH_ELEMENTS = 2**22
_REQUIRED = [name for name in flatten(without_limits(BASE)) if name not in ("defaults", "output_dir", "tune", "margin")]
_SEVERAL_DEVICES = (
    "a run cannot use several devices. Give each run one device: "
    "trainer.devices=[0,1] spreads a sweep's runs over those GPUs, as does one sweep per GPU"
)
_EPOCHS = "an epoch here is just the steps between two validations. Set trainer.max_steps and trainer.eval_every"
_REFUSED: dict[str, tuple[str, Any]] = {  # arguments of the Trainer: the reason, and the values that are harmless
    "strategy": (_SEVERAL_DEVICES, ["auto"]),
    "num_nodes": (_SEVERAL_DEVICES, [1]),
    **dict.fromkeys(["max_epochs", "min_epochs", "val_check_interval", "limit_train_batches"], (_EPOCHS, [None])),
    "check_val_every_n_epoch": (_EPOCHS, [1]),
    "logger": ("loggers are a group. Use logger=NAME", []),
    "callbacks": ("callbacks are a group. Use callbacks=NAME", []),
    "default_root_dir": ("each run has its own folder. Set output_dir", []),
    "limit_test_batches": ("scores and the ceiling are of all test rows. Set data.test_rows or task.split", [None]),
    "limit_predict_batches": ("a run makes no predictions. Use permlab predict", [None]),
    "overfit_batches": ("such a run is no result. Use debug=overfit", [0]),
    "fast_dev_run": ("such a run is no result. Use debug=fdr", [False]),
    "barebones": ("it turns off the logs and checkpoints that a run is made of", [False]),
}
_FOR_DEBUGGING = ("overfit_batches", "fast_dev_run")


def check_config(config: dict[str, Any], is_debug: bool, in_process: bool) -> None:
    _check_storable("", config)
    _check_targets(config, in_process)
    check_metric_entries(config)
    _check_names(config)
    for name in config.keys() & {"twin", "quick_learners"}:
        Limit(one_of=(True, False)).check(name, config[name])
    Limit(one_of=(True, False)).check("task._natural_repeats_", config["task"].get("_natural_repeats_", False))
    _check_trainer(
        {name: each for name, each in config["trainer"].items() if not (is_debug and name in _FOR_DEBUGGING)}
    )
    _check_monitor(config["trainer"]["monitor"], config.get("metrics") or {})
    check_settings_limits(config)


def check_settings_limits(config: dict[str, Any]) -> None:
    limited = _check_limits("", config, BASE["_limits_"] | config.get("_limits_", {}))
    for name, section in config.items():
        if isinstance(section, dict) and name != "_limits_":
            limited |= _check_limits(f"{name}.", section, BASE.get(name, {}).get("_limits_"))
            limited |= _check_limits(f"{name}.", section, _limits_of(section))
    _check_sizes(limited)


def declared_for_testing(config: dict[str, Any]) -> list[str]:
    """The settings of which an option says that they cannot change training."""
    declared = []
    for group, section in config.items():
        if isinstance(section, dict):
            limits = _limits_of(section) or {}
            names = [name for name in limits if name in section and not Limit(**limits[name]).affects_training]
            declared += [f"{group}.{name}" for name in names]
    return declared


def check_metric_entries(config: dict[str, Any]) -> None:
    entries = config.get("metrics") or {}
    for name, node in entries.items() if isinstance(entries, dict) else [("", entries)]:
        if node is not None and not (isinstance(node, dict) and isinstance(node.get("_target_"), str)):
            raise SettingError("metrics: each YAML must map a name to a metric, as in `f1: {_target_: my_file.MyF1}`.")
        Limit(one_of=(True, False)).check(
            f"metrics.{name}._higher_is_better_", (node or {}).get("_higher_is_better_", True)
        )


def _check_monitor(monitor: Any, metrics: dict[str, Any]) -> None:
    """The run itself refuses one that its task lacks."""
    known = [f"val/{name}" for name in (*BUILT_IN, *metrics)]
    if monitor is not None and monitor not in known:
        raise SettingError(
            f"trainer.monitor={monitor} is not a validation score. Use val/loss, "
            "the task's own score, or val/NAME with metrics=[NAME]."
        )


def _check_targets(config: dict[str, Any], in_process: bool) -> None:
    """What a worker needs to build the run's objects."""
    for group in (*_ALWAYS_BUILT, *(part for part in (*PARTS, "loss") if config.get(part))):
        if not (isinstance(config.get(group), dict) and isinstance(config[group].get("_target_"), str)):
            raise SettingError(f"{group}: its YAML needs a line such as `_target_: my_file.MyClass`.")
    for name, value in leaves(config):
        if name.endswith("_target_") and str(value).startswith(f"{MAIN}.") and not in_process:
            raise SettingError(
                f"{name}={value} cannot be imported by the processes that train: move it to a file, or call "
                "permlab.train with in_process=True."
            )
        if RUN_FOLDER in str(value) and name.partition(".")[0] in (*_ALWAYS_BUILT, *PARTS, "loss", "metrics"):
            raise SettingError(f"{name} cannot name the run's folder: only a logger, a callback or the Trainer can.")


def _check_names(config: dict[str, Any]) -> None:
    settings = flatten(config)
    for name in _REQUIRED:
        if name not in settings and name != "trainer.checkpoint_seconds":
            raise SettingError(f"{name} is missing: give it a value.")
    for name in (f"data.{key}" for key in config["data"]):
        if name not in _REQUIRED:
            raise SettingError(f"{name} is not a setting.{suggestion(name, _REQUIRED)} See --help.")


def check_trainer_argument(name: str) -> None:
    """Raise SettingError if `name` is an argument of the Trainer that a run refuses."""
    section, _, argument = name.partition(".")
    if section == "trainer" and argument in _REFUSED:
        raise SettingError(f"{name} is refused, since {_REFUSED[argument][0]}.")


def check_devices(devices: Any) -> None:
    is_list_of_gpus = Limit(whole=(0, 1023), count=(1, 1024)).allows(devices) and len(set(devices)) == len(devices)
    if devices != 1 and not is_list_of_gpus:
        raise SettingError(f"trainer.devices={devices} is refused, since {_SEVERAL_DEVICES}.")


def _check_trainer(trainer: dict[str, Any]) -> None:
    for name, (_, harmless) in _REFUSED.items():
        if name in trainer and trainer[name] not in harmless:
            check_trainer_argument(f"trainer.{name}")
    check_devices(trainer["devices"])
    if type(trainer.get("min_steps")) is int and type(trainer["max_steps"]) is int:
        Limit(whole=(0, 2**63), at_most="max_steps").check("trainer.min_steps", trainer["min_steps"], trainer)
    if trainer.get("limit_val_batches") == 0:
        raise SettingError("trainer.limit_val_batches=0 is refused, since a result needs a validation.")
    if str(trainer["precision"]).endswith("16-true"):
        raise SettingError(
            f"trainer.precision={trainer['precision']} is refused, since the test and the audit need 32-bit weights "
            "to tell order from rounding. Use bf16-mixed or 16-mixed."
        )


def _limits_of(section: dict[str, Any]) -> Any:
    """Packaged limits go with their class: to another YAML that names it, and not to a plug-in that replaces it."""
    limits, packaged = section.get("_limits_"), _packaged_limits()
    is_users_own = limits and limits not in packaged.values()
    return limits if is_users_own else packaged.get(str(section.get("_target_")))


@functools.cache
def _packaged_limits() -> dict[str, Any]:
    options = (option for group in GROUPS for option in packaged_options(group))
    return {option["_target_"]: option["_limits_"] for option in options if "_limits_" in option}


def _check_limits(prefix: str, section: dict[str, Any], limits: Any) -> dict[str, Any]:
    """Hold a section to its `_limits_`, and return the settings that have one."""
    limits = limits or {}
    try:
        for name in filter(section.__contains__, limits):
            Limit(**limits[name]).check(prefix + name, section[name], section)
    except (TypeError, LookupError) as error:
        raise SettingError(f"{prefix}_limits_ is malformed: write it like `width: {{whole: [1, 64]}}`.") from error
    return {prefix + name: section[name] for name in limits if name in section}


def _check_sizes(settings: dict[str, Any]) -> None:
    """Limits on products of settings from different options."""
    sizes = {name: value for name, value in settings.items() if type(value) is int}
    length = sizes.get("task.length", 1)
    for name, row, most in [
        ("data.batch_size", length, _MOST_BATCH_ELEMENTS),
        ("data.validation_rows", length, 16 * _MOST_BATCH_ELEMENTS),
        ("data.test_rows", length, 16 * _MOST_BATCH_ELEMENTS),
        ("data.length_rows", max([length, *settings.get("task.test_lengths", [])]), 16 * _MOST_BATCH_ELEMENTS),
    ]:
        if sizes[name] * row > most:
            raise SettingError(
                f"{name}={sizes[name]} at length {row} is past the limit of {most:,} elements: lower either."
            )
    width = sizes.get("model.width", 0)
    layer = 4 * width**2 + 2 * width * sizes.get("model.feedforward", 2 * width)
    if sizes.get("model.layers", 0) * layer + sizes.get("task.vocab_size", 0) * width > _MOST_PARAMETERS:
        raise SettingError(
            f"The model would pass the limit of {_MOST_PARAMETERS:,} parameters: "
            "lower model.width, model.layers or task.vocab_size."
        )


def _check_storable(name: str, value: Any) -> None:
    """A config goes to its run as JSON, and must come out the same."""
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        raise SettingError(f"{name}={value!r} is not allowed: use a finite number or text.")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise SettingError(f"{name} has the key {key}, which is not text: put it in quotes, or use a list.")
            _check_storable(f"{name}.{key}".lstrip("."), item)
    elif isinstance(value, list):
        for item in value:
            _check_storable(name, item)
