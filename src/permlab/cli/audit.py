"""`permlab audit`."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

import torch

from permlab.cli.options import given, trust_of
from permlab.errors import SettingError, describe
from permlab.nn.fixed_places import WHAT_MOVES, FixedPlaces
from permlab.report.best_run import chosen_run
from permlab.runs.folder import RunFolder, StoredRun
from permlab.runs.plugins import code_folders, importing_from, locate
from permlab.scoring.objective import objective_of
from permlab.settings import user_path
from permlab.spec import MAX_LENGTH
from permlab.symmetry.audit.auditing import audit
from permlab.training.loading import trained_model
from permlab.training.random_rows import random_inputs
from permlab.training.trust import Trust


def run(options: Namespace) -> None:
    trust = trust_of(options)
    shared = given(options, "fixed", "seconds", "max_calls", "seed")
    for_audit = given(options, "kind", "axes", "mask", "reorder", "length", "grid")
    if options.data is None:
        if options.overrides or options.output or options.metric:
            raise SettingError("task.* settings, --metric and --output go with --data FILE.")
        _audit(options.target, trust, shared | for_audit, options.json)
    elif for_audit:
        raise SettingError(f"--{next(iter(for_audit))} does not go with --data: drop one.")
    else:
        from permlab.cli import shuffle_test  # the file readers are slow to import

        shuffle_test.run(options, trust, shared | given(options, "metric"))


def _audit(target: str, trust: Trust, options: dict[str, Any], as_json: bool) -> None:
    """`options` holds those of the command's options that were given."""
    folder = chosen_run(user_path(target))
    if not folder.is_dir() and ":" not in target:
        raise SettingError(f"{target} is neither a run's folder nor of the form module:function.")
    names_own_code = not folder.is_dir() or "reorder" in options
    # The user's code may print, and standard output is for the report alone.
    with redirect_stdout(sys.stderr), importing_from(code_folders(trust.config_dir) if names_own_code else []):
        if "axes" in options:
            options["axes"] = _axes(options["axes"])
        if "reorder" in options:
            options["reorder"] = _function(options["reorder"])
        if folder.is_dir():
            row_length = None if "reorder" in options else options.pop("length", None)
            model, example = _from_run(RunFolder(folder).open(), trust, row_length)
            own: dict[str, Any] = {"kind": objective_of(model.spec).symmetry}
            own |= {} if "reorder" in options else {"axes": {"inputs": 1}}
        else:
            model, example, own = _from_function(target)
        report = audit(model, example, **own | options)
    sys.set_int_max_str_digits(0)  # the order of a group can have thousands of digits
    print(json.dumps(report.to_dict(), indent=1) if as_json else report)


def _axes(words: list[str]) -> Any:
    """From words such as `2`, or `x=1` and `adjacency=1,2`."""
    pairs = [word.rpartition("=")[::2] for word in words]
    try:
        axes = {name: tuple(map(int, text.split(","))) for name, text in pairs}
    except ValueError:
        axes = {}
    if len(axes) < len(words) or ("" in axes and len(axes) > 1):
        raise SettingError("Give --axes as in --axes 2, or once for each input, as in --axes x=1 --axes adjacency=1,2.")
    return axes.get("", axes)


def _split(target: str) -> tuple[str, list[str]]:
    """Of module:function or file.py:function, the dotted name, and any folder that it is imported from."""
    module, _, name = target.rpartition(":")
    if not module.endswith(".py"):
        return f"{module}.{name}", []
    file = user_path(module).absolute()
    return f"{file.stem}.{name}", [str(file.parent)]


def _function(target: str) -> Any:
    name, folders = _split(target)
    with importing_from(folders):
        return locate(name, "audit")


def _from_function(target: str) -> tuple[Any, Any, dict[str, Any]]:
    """The model, the example, and any options for the audit."""
    function = _function(target)
    try:
        with importing_from(_split(target)[1]):  # it may import its neighbours when it is called
            made = function()
    except Exception as error:
        raise SettingError(f"{target} raised {describe(error)}. It must take no arguments.") from error
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise SettingError(f"{target} returned a {type(made).__name__}. Make it return the model and an example.")
    options = made[2] if len(made) == 3 else {}
    if not isinstance(options, dict) or not options.keys() <= (audit.__kwdefaults__ or {}).keys():
        raise SettingError(f"The third thing that {target} returns must be a dict of options for permlab.audit.")
    return made[0], made[1], options


def _from_run(run: StoredRun, trust: Trust, length: int | None) -> tuple[Any, Any]:
    """The trained model, and random rows of its task's kind: the run's data need not be at hand."""
    model = trained_model(run, trust)
    if model.spec.coordinates:
        model = FixedPlaces(model)
        print(WHAT_MOVES, file=sys.stderr)
    spec, result = model.spec, run.result
    if length is None:
        length = (result.symmetry and result.symmetry.length) or spec.max_length
    elif not 2 <= length <= MAX_LENGTH:
        raise SettingError(f"--length {length} is not allowed: use 2 to {MAX_LENGTH:,}.")
    inputs = random_inputs(spec, result, length)
    valid = {"valid": torch.ones(inputs.shape[:2], dtype=torch.bool)} if model.takes_valid else {}
    return model, {"inputs": inputs} | valid
