"""Finding the mistakes in a run's config that can be found without importing torch or any plug-in."""

import functools
import math
from typing import Any

from permlab.errors import SettingError, suggestion
from permlab.runs.fingerprint import MAIN
from permlab.runs.plan import GROUPS, PARTS, RUN_FOLDER, flatten, leaves
from permlab.scoring.metrics import BUILT_IN
from permlab.settings import Limit, packaged_options
from permlab.sweep.composer import BASE_CONFIG, without_planning_keys

_MAX_PARAMETERS = 500_000_000
_MAX_BATCH_ELEMENTS = 2**22
_MAX_SPLIT_ELEMENTS = 2**26
_BOOLEAN = Limit(one_of=(True, False))
_REQUIRED_GROUPS = ("task", "model", "learner", "optimizer", "scheduler")
_OPTIONAL_SETTINGS = ("defaults", "output_dir", "tune", "margin", "trainer.checkpoint_seconds")
_REQUIRED_SETTINGS = [name for name in flatten(without_planning_keys(BASE_CONFIG)) if name not in _OPTIONAL_SETTINGS]

_ONE_DEVICE = (
    "a run cannot use several devices. Set trainer.devices=[0,1] to spread a sweep's runs over those GPUs, or start "
    "one sweep per GPU"
)
_NO_EPOCHS = "an epoch here is just the steps between two validations. Set trainer.max_steps and trainer.eval_every"
# The arguments of Lightning's Trainer that a run refuses. Each has the reason, and then any values that are harmless.
_REFUSED_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "strategy": (_ONE_DEVICE, "auto"),
    "num_nodes": (_ONE_DEVICE, 1),
    "max_epochs": (_NO_EPOCHS, None),
    "min_epochs": (_NO_EPOCHS, None),
    "val_check_interval": (_NO_EPOCHS, None),
    "limit_train_batches": (_NO_EPOCHS, None),
    "check_val_every_n_epoch": (_NO_EPOCHS, 1),
    "logger": ("loggers are a config group. Use logger=NAME",),
    "callbacks": ("callbacks are a config group. Use callbacks=NAME",),
    "default_root_dir": ("each run has its own folder. Set output_dir",),
    "limit_test_batches": ("a run is scored on all of its test rows. Set data.test_rows or task.split", None),
    "limit_predict_batches": ("a run makes no predictions. Use permlab predict", None),
    "overfit_batches": ("such a run must not be stored as a result. Use debug=overfit", 0),
    "fast_dev_run": ("such a run must not be stored as a result. Use debug=fdr", False),
    "barebones": ("it turns off the logs and checkpoints that a run needs", False),
}
_DEBUG_ARGUMENTS = ("overfit_batches", "fast_dev_run")  # these are allowed with `debug=`


def check_config(config: dict[str, Any], is_debug: bool, in_process: bool) -> None:
    """Raise SettingError if a run's resolved config cannot work."""
    _check_fits_json("", config)
    _check_targets(config, in_process)
    check_metrics(config)
    _check_names(config)
    settings = flatten(config)
    for name in ("twin", "quick_learners", "task._natural_repeats_"):
        _BOOLEAN.check(name, settings.get(name, False))
    _check_trainer(config["trainer"], is_debug)
    _check_monitor(config)
    check_all_limits(config)


def _check_fits_json(name: str, value: Any) -> None:
    """A config is stored as JSON, and must be the same when it is read back."""
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        raise SettingError(f"{name}={value!r} is not allowed: use a finite number or text.")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise SettingError(f"{name} has the key {key}, which is not text: put it in quotes, or use a list.")
            _check_fits_json(f"{name}.{key}".lstrip("."), item)
    elif isinstance(value, list):
        for item in value:
            _check_fits_json(name, item)


def _has_target(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("_target_"), str)


def _check_targets(config: dict[str, Any], in_process: bool) -> None:
    for group in (*_REQUIRED_GROUPS, *filter(config.get, (*PARTS, "loss"))):
        if not _has_target(config.get(group)):
            raise SettingError(f"{group}: its YAML needs a line such as `_target_: my_file.MyClass`.")
    for name, value in leaves(config):
        if name.endswith("_target_") and str(value).startswith(f"{MAIN}.") and not in_process:
            raise SettingError(
                f"{name}={value} cannot be imported by the processes that train: move it to a file, or call "
                "permlab.train with in_process=True."
            )
        if RUN_FOLDER in str(value) and name.partition(".")[0] in (*_REQUIRED_GROUPS, *PARTS, "loss", "metrics"):
            raise SettingError(f"{name} cannot name the run's folder: only a logger, a callback or the Trainer can.")


def check_metrics(config: dict[str, Any]) -> None:
    """Raise SettingError unless the `metrics` section maps names to `_target_` entries, or to null."""
    metrics = config.get("metrics") or {}
    if not isinstance(metrics, dict) or not all(node is None or _has_target(node) for node in metrics.values()):
        raise SettingError("metrics: each YAML must map a name to a metric, as in `f1: {_target_: my_file.MyF1}`.")
    for name, node in metrics.items():
        _BOOLEAN.check(f"metrics.{name}._higher_is_better_", (node or {}).get("_higher_is_better_", True))


def _check_names(config: dict[str, Any]) -> None:
    settings = flatten(config)
    for name in _REQUIRED_SETTINGS:
        if name not in settings:
            raise SettingError(f"{name} is missing: give it a value.")
    for name in (f"data.{key}" for key in without_planning_keys(config["data"])):
        if name not in _REQUIRED_SETTINGS:
            raise SettingError(f"{name} is not a setting.{suggestion(name, _REQUIRED_SETTINGS)} --cfg lists them all.")


def _check_monitor(config: dict[str, Any]) -> None:
    """Refuse a score that no task has. One that only this task lacks is refused by the run."""
    monitor = config["trainer"]["monitor"]
    known = [f"val/{name}" for name in (*BUILT_IN, *(config.get("metrics") or ()))]
    if monitor is not None and monitor not in known:
        raise SettingError(
            f"trainer.monitor={monitor} is not a validation score. Use val/loss, the task's own score, such as "
            "val/accuracy, or val/NAME with metrics=[NAME]."
        )


def _check_trainer(trainer: dict[str, Any], is_debug: bool) -> None:
    for name, (_, *harmless) in _REFUSED_ARGUMENTS.items():
        if name in trainer and trainer[name] not in harmless and not (is_debug and name in _DEBUG_ARGUMENTS):
            check_trainer_argument(f"trainer.{name}")
    check_devices(trainer["devices"])
    if trainer.get("min_steps") is not None:
        Limit(whole=(0, 10**8), at_most="max_steps").check("trainer.min_steps", trainer["min_steps"], trainer)
    if trainer.get("limit_val_batches") == 0:
        raise SettingError("trainer.limit_val_batches=0 is refused, since a result needs a validation score.")
    if trainer["precision"] in ("16-true", "bf16-true"):
        raise SettingError(
            f"trainer.precision={trainer['precision']} is refused, since the test and the audit need 32-bit weights "
            "to tell the effect of order from rounding. Use bf16-mixed or 16-mixed."
        )


def check_trainer_argument(name: str) -> None:
    """Raise SettingError if the setting `name` is an argument of the Trainer that a run refuses."""
    section, _, argument = name.partition(".")
    if section == "trainer" and argument in _REFUSED_ARGUMENTS:
        raise SettingError(f"{name} is refused, since {_REFUSED_ARGUMENTS[argument][0]}.")


def check_devices(devices: Any) -> None:
    """Raise SettingError unless `trainer.devices` is 1, or a list of different GPUs."""
    is_list_of_gpus = Limit(whole=(0, 1023), count=(1, 1024)).allows(devices) and len(set(devices)) == len(devices)
    if devices != 1 and not is_list_of_gpus:
        raise SettingError(f"trainer.devices={devices} is refused, since {_ONE_DEVICE}.")


def check_all_limits(config: dict[str, Any]) -> None:
    """Raise SettingError if a setting is outside the `_limits_` of config.yaml or of its own option."""
    checked = _check_limits("", config, BASE_CONFIG["_limits_"] | config.get("_limits_", {}))
    for name, section in sections_of(config).items():
        checked |= _check_limits(f"{name}.", section, BASE_CONFIG.get(name, {}).get("_limits_", {}))
        checked |= _check_limits(f"{name}.", section, _limits_of(section))
    _check_sizes(checked)


def declared_for_testing(config: dict[str, Any]) -> list[str]:
    """Return the settings whose limits say `affects_training: false`."""
    declared = []
    for group, section in sections_of(config).items():
        limits = _limits_of(section)
        for name in limits:
            if name in section and not Limit(**limits[name]).affects_training:
                declared.append(f"{group}.{name}")
    return declared


def sections_of(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the top-level entries that hold further settings, such as `model` and `trainer`."""
    return {name: section for name, section in config.items() if isinstance(section, dict) and name != "_limits_"}


def _limits_of(section: dict[str, Any]) -> dict[str, Any]:
    """Return the limits of an option: the user's own, or else the packaged limits of the class that it names.

    A plug-in that inherits a packaged YAML but names another class is not held to the limits that it inherits.
    """
    limits = section.get("_limits_")
    packaged = _packaged_limits()
    if limits and limits not in packaged.values():
        return limits
    return packaged.get(str(section.get("_target_")), {})


@functools.cache
def _packaged_limits() -> dict[str, Any]:
    """Return the `_limits_` of each packaged option, by its `_target_`."""
    options = [option for group in GROUPS for option in packaged_options(group)]
    return {option["_target_"]: option["_limits_"] for option in options if "_limits_" in option}


def _check_limits(prefix: str, section: dict[str, Any], limits: dict[str, Any]) -> dict[str, Any]:
    """Check one section against `limits`, and return the settings that were checked, by their dotted names."""
    checked = {}
    try:
        for name in limits:
            if name in section:
                Limit(**limits[name]).check(prefix + name, section[name], section)
                checked[prefix + name] = section[name]
    except (TypeError, LookupError) as error:
        raise SettingError(f"{prefix}_limits_ is malformed: write it like `width: {{whole: [1, 64]}}`.") from error
    return checked


def _check_sizes(settings: dict[str, Any]) -> None:
    """Check the limits on products of settings from different options."""
    sizes = {name: value for name, value in settings.items() if type(value) is int}
    length = sizes.get("task.length", 1)
    longest = max([length, *settings.get("task.test_lengths", [])])
    for name, row_length, limit in [
        ("data.batch_size", length, _MAX_BATCH_ELEMENTS),
        ("data.validation_rows", length, _MAX_SPLIT_ELEMENTS),
        ("data.test_rows", length, _MAX_SPLIT_ELEMENTS),
        ("data.length_rows", longest, _MAX_SPLIT_ELEMENTS),
    ]:
        if sizes[name] * row_length > limit:
            raise SettingError(
                f"{name}={sizes[name]} at length {row_length} is past the limit of {limit:,} elements: "
                "lower that setting, or the length."
            )
    width = sizes.get("model.width", 0)
    per_layer = 4 * width**2 + 2 * width * sizes.get("model.feedforward", 2 * width)
    if sizes.get("model.layers", 0) * per_layer + sizes.get("task.vocab_size", 0) * width > _MAX_PARAMETERS:
        raise SettingError(
            f"The model would exceed the limit of {_MAX_PARAMETERS:,} parameters: "
            "lower model.width, model.layers or task.vocab_size."
        )
