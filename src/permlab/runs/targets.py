"""From a config's `_target_` entries to objects."""

import inspect
from functools import partial
from typing import Any

from omegaconf import OmegaConf

from permlab.errors import PermlabError, SettingError, describe
from permlab.runs.plugins import locate
from permlab.seeds import derive_seed, seed_all

SHARED_SIZES = ("width", "heads", "layers")
_ALWAYS_GIVEN = ("spec", "num_classes")  # even where they have a default


def build(node: Any, setting: str, seed: int | None, known: dict[str, Any]) -> Any:
    """Make the object that `node` describes, with any nested ones.

    An argument that is required or null comes from `known`. A function that still lacks arguments, such as a
    mask, is returned with the others filled in.
    """
    if isinstance(node, list):
        return [build(item, f"{setting}[{index}]", seed, known) for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if node.get("_recursive_") is False:
        arguments = {name: _unbuilt(value, node) for name, value in node.items()}
    else:
        arguments = {name: build(value, f"{setting}.{name}", seed, known) for name, value in node.items()}
    if "_target_" not in node:
        return arguments
    target, positional = locate(str(node["_target_"]), setting), arguments.get("_args_", [])
    # A stored config may hold arguments that its class was given only if it took them.
    unwanted = {name for name in node.get("_optional_", []) if not takes(target, name)}
    arguments = {name: value for name, value in arguments.items() if not name.startswith("_") and name not in unwanted}
    missing = _fill_in(target, arguments, len(positional), known)
    is_nested, lacking = "." in setting, [name for name in missing if name in SHARED_SIZES]
    if is_nested and lacking:
        raise SettingError(f"{setting} needs to know `{lacking[0]}`: add it to the model's YAML or to its own.")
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


def _unbuilt(value: Any, owner: dict[str, Any]) -> Any:
    """As Hydra passes it on, for the owner to instantiate."""
    is_config = isinstance(value, dict | list) and owner.get("_convert_", "none") == "none"
    return OmegaConf.create(value, flags={"allow_objects": True}) if is_config else value


def build_each(section: dict[str, Any] | None, setting: str, kind: type, seed: int, known: dict[str, Any]) -> list[Any]:
    """The objects of a section that is one `_target_` entry, or maps names to such entries."""
    entries = {f"{setting}.{name}": node for name, node in (section or {}).items() if node is not None}
    nodes = {setting: section} if f"{setting}._target_" in entries else entries
    made = {name: build(node, name, seed, known) for name, node in nodes.items()}
    for name, each in made.items():
        if not isinstance(each, kind):
            raise SettingError(f"{name} gave a {type(each).__name__}: give it a `_target_` that is a {kind.__name__}.")
    return list(made.values())


def parameters_of(target: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except (TypeError, ValueError):
        return {}


def takes(target: Any, name: str) -> bool:
    """Whether it can be called with that keyword. Torch's own `**kwargs` take none that is not theirs."""
    parameters, maker = parameters_of(target), target.__init__ if inspect.isclass(target) else target
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return name in parameters or (takes_any and not str(getattr(maker, "__module__", "")).startswith("torch."))


def _fill_in(target: Any, arguments: dict[str, Any], positional: int, known: dict[str, Any]) -> list[str]:
    """Complete `arguments`, and name the required ones that are still missing."""
    missing = []
    for name, parameter in list(parameters_of(target).items())[positional:]:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        required = parameter.default is parameter.empty and not is_variadic
        is_null = name in arguments and arguments[name] is None
        is_wanted = name not in arguments and (required or name in _ALWAYS_GIVEN)
        if name in known and (is_null or is_wanted):
            arguments[name] = known[name]
        elif name in SHARED_SIZES and is_null and not required:
            del arguments[name]  # so that its default counts
        elif required and name not in arguments:
            missing.append(name)
    for name in known.keys() & arguments.keys():  # also those that `**kwargs` takes
        if arguments[name] is None and name not in parameters_of(target) and name not in SHARED_SIZES:
            arguments[name] = known[name]
    return missing
