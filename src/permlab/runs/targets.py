"""Building objects from the `_target_` entries of a config.

This does the work of `hydra.utils.instantiate`. It also fills in the arguments that only a run knows, such as `spec`,
and seeds each object separately.
"""

import inspect
from functools import partial
from typing import Any

from omegaconf import OmegaConf

from permlab.errors import PermlabError, SettingError, describe
from permlab.runs.plugins import locate
from permlab.seeds import derive_seed, seed_all

SHARED_SIZES = ("width", "heads", "layers")  # a model passes these on to its parts
_ALWAYS_GIVEN = ("spec", "num_classes")  # even where they have a default


def build(node: Any, setting: str, seed: int | None, known: dict[str, Any]) -> Any:
    """Build the object that a config entry describes, after any entries that are nested in it.

    Args:
        node: The entry. Values that have no `_target_` are returned as they are.
        setting: Its dotted name, such as "model.pe", for error messages and to derive its seed.
        seed: The run's seed, or None to leave the random generators alone.
        known: Values for the arguments that the target requires, or that the entry sets to null.

    Returns:
        The object. A nested function that still lacks arguments, such as a mask, is returned as a `partial`.
    """
    if isinstance(node, list):
        return [build(item, f"{setting}[{index}]", seed, known) for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if node.get("_recursive_") is False:
        arguments = {name: _left_unbuilt(value, node) for name, value in node.items()}
    else:
        arguments = {name: build(value, f"{setting}.{name}", seed, known) for name, value in node.items()}
    if "_target_" not in node:
        return arguments
    target = locate(str(node["_target_"]), setting)
    positional = arguments.get("_args_", [])
    # In the config of an old run, `_optional_` lists the arguments that a class gets only if it takes them.
    unwanted = [name for name in node.get("_optional_", []) if not takes(target, name)]
    arguments = {name: value for name, value in arguments.items() if not name.startswith("_") and name not in unwanted}
    missing = _fill_in_arguments(target, arguments, len(positional), known)
    is_nested = "." in setting
    for name in missing:
        if is_nested and name in SHARED_SIZES:
            raise SettingError(f"{setting} needs to know `{name}`: add it to the model's YAML or to its own.")
    # Each object has its own random stream, so changing the PE leaves the other weights as they were.
    if seed is not None:
        seed_all(derive_seed(seed, setting))
    is_called_later = node.get("_partial_") or (missing and not inspect.isclass(target))
    try:
        if is_nested and is_called_later:
            inspect.signature(target).bind_partial(*positional, **arguments)
            return partial(target, *positional, **arguments)
        return target(*positional, **arguments)
    except PermlabError:
        raise
    except Exception as error:
        raise SettingError(
            f"{setting}: cannot build {node['_target_']} ({describe(error)}). Check its YAML and its code."
        ) from error


def _left_unbuilt(value: Any, owner: dict[str, Any]) -> Any:
    """Return an argument of an entry that has `_recursive_: false`, in the form in which Hydra would pass it."""
    is_config = isinstance(value, dict | list) and owner.get("_convert_", "none") == "none"
    return OmegaConf.create(value, flags={"allow_objects": True}) if is_config else value


def build_each(section: dict[str, Any] | None, setting: str, kind: type, seed: int, known: dict[str, Any]) -> list[Any]:
    """Build a section that is one `_target_` entry, or that maps names to such entries. Each must give a `kind`."""
    entries = {f"{setting}.{name}": node for name, node in (section or {}).items() if node is not None}
    if f"{setting}._target_" in entries:
        entries = {setting: section}
    objects = []
    for name, node in entries.items():
        built = build(node, name, seed, known)
        if not isinstance(built, kind):
            raise SettingError(f"{name} gave a {type(built).__name__}: give it a `_target_` that is a {kind.__name__}.")
        objects.append(built)
    return objects


def parameters_of(target: Any) -> dict[str, inspect.Parameter]:
    """Return the parameters of a class or a function, or none if it has no signature, as some built-ins do not."""
    try:
        return dict(inspect.signature(target).parameters)
    except (TypeError, ValueError):
        return {}


def takes(target: Any, name: str) -> bool:
    """Return True if `target` accepts the keyword `name`. Torch's own classes have `**kwargs`, but refuse any."""
    parameters = parameters_of(target)
    function = target.__init__ if inspect.isclass(target) else target
    is_from_torch = str(getattr(function, "__module__", "")).startswith("torch.")
    has_kwargs = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return name in parameters or (has_kwargs and not is_from_torch)


def _fill_in_arguments(target: Any, arguments: dict[str, Any], positional: int, known: dict[str, Any]) -> list[str]:
    """Complete `arguments` in place from `known`, and return the names of the required ones that are still missing.

    The first `positional` parameters are given by position.
    """
    parameters = parameters_of(target)
    for name in known.keys() & arguments.keys():
        # A null size is not filled in for `**kwargs`, whose owner may mean something else by it.
        if arguments[name] is None and (name in parameters or name not in SHARED_SIZES):
            arguments[name] = known[name]
    missing = []
    for name, parameter in list(parameters.items())[positional:]:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_required = parameter.default is parameter.empty and not is_variadic
        if name in arguments:
            if name in SHARED_SIZES and arguments[name] is None and not is_required:
                del arguments[name]  # so that its default applies
        elif name in known and (is_required or name in _ALWAYS_GIVEN):
            arguments[name] = known[name]
        elif is_required:
            missing.append(name)
    return missing
