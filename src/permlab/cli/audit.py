"""`permlab audit`: audit a trained run or a user's model, or with --data, run the shuffle test on a file."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import torch

from permlab.cli.options import given, trust_of
from permlab.errors import SettingError, describe
from permlab.nn.wrappers import WHAT_MOVES, FixedCoordinates
from permlab.report.best_run import chosen_run
from permlab.runs.folder import RunFolder, StoredRun
from permlab.runs.plugins import code_folders, importing_from, locate
from permlab.scoring.objective import objective_of
from permlab.settings import user_path
from permlab.spec import MAX_LENGTH
from permlab.symmetry.audit.auditing import audit
from permlab.symmetry.audit.report import AuditReport
from permlab.training.loading import random_inputs, trained_model
from permlab.training.trust import Trust


def run(options: Namespace) -> None:
    trust = trust_of(options)
    shared = given(options, "fixed", "seconds", "max_calls", "seed")
    audit_only = given(options, "kind", "axes", "mask", "reorder", "length", "grid")
    if options.data is None:
        if options.overrides or options.output or options.metric:
            raise SettingError("task.* settings, --metric and --output are for the shuffle test: add --data FILE.")
        # The user's code may print, and standard output is for the report alone.
        with redirect_stdout(sys.stderr):
            report = _audit(options.target, trust, shared | audit_only)
        sys.set_int_max_str_digits(0)  # the order of a group can have thousands of digits
        print(json.dumps(report.to_dict(), indent=1) if options.json else report)
    elif audit_only:
        raise SettingError(f"--{min(audit_only)} does not go with --data: drop one.")
    else:
        from permlab.cli import shuffle_test  # the file readers are slow to import

        shuffle_test.run(options, trust, shared | given(options, "metric"))


def _audit(target: str, trust: Trust, options: dict[str, Any]) -> AuditReport:
    """Audit the run or the function that `target` names. `options` holds the keywords that the user gave."""
    folder = chosen_run(user_path(target))
    is_run = folder.is_dir()
    if not is_run and ":" not in target:
        raise SettingError(f"{target} is neither a run's folder nor of the form module:function.")
    has_reorder = "reorder" in options
    with importing_from(code_folders(trust.config_dir) if has_reorder or not is_run else []):
        if "axes" in options:
            options["axes"] = _parse_axes(options["axes"])
        if has_reorder:
            with _imported(options["reorder"]) as function:
                options["reorder"] = function
        if is_run:
            # With --reorder, --length is the number of elements that it moves. Otherwise it is the length of the rows.
            row_length = None if has_reorder else options.pop("length", None)
            model, example = _from_run(RunFolder(folder).open(), trust, row_length)
            defaults: dict[str, Any] = {"kind": objective_of(model.spec).symmetry}
            if not has_reorder:
                defaults["axes"] = {"inputs": 1}
        else:
            model, example, defaults = _from_function(target)
        return audit(model, example, **defaults | options)


def _parse_axes(words: list[str]) -> Any:
    """Convert the values of --axes, such as `2`, or `x=1` and `adjacency=1,2`, to the audit's `axes=`."""
    axes = {}
    for word in words:
        name, _, numbers = word.rpartition("=")
        with suppress(ValueError):
            axes[name] = tuple(map(int, numbers.split(",")))
    if len(axes) < len(words) or ("" in axes and len(axes) > 1):
        raise SettingError("Give --axes as in --axes 2, or once for each input, as in --axes x=1 --axes adjacency=1,2.")
    return axes.get("", axes)


@contextmanager
def _imported(target: str) -> Iterator[Any]:
    """Yield the function that `module:function` or `file.py:function` names, while a file's folder is importable."""
    module, _, name = target.rpartition(":")
    folders = []
    if module.endswith(".py"):
        file = user_path(module).absolute()
        module = file.stem
        folders = [str(file.parent)]
    with importing_from(folders):
        yield locate(f"{module}.{name}", "audit")


def _from_function(target: str) -> tuple[Any, Any, dict[str, Any]]:
    """Call the user's function, and return its model, its example and its options for the audit."""
    with _imported(target) as function:
        try:
            returned = function()
        except Exception as error:
            raise SettingError(f"{target} raised {describe(error)} when it was called with no arguments.") from error
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        raise SettingError(f"{target} returned a {type(returned).__name__}. Make it return the model and an example.")
    model, example, *rest = returned
    options = rest[0] if rest else {}
    if not isinstance(options, dict) or options.keys() - (audit.__kwdefaults__ or {}):
        raise SettingError(f"The third value that {target} returns must be a dict of keywords for permlab.audit.")
    return model, example, options


def _from_run(run: StoredRun, trust: Trust, length: int | None) -> tuple[Any, Any]:
    """Return the trained model, and random rows that fit its task, so that the run's data need not be at hand."""
    model = trained_model(run, trust)
    if model.spec.coordinates:
        model = FixedCoordinates(model)
        print(WHAT_MOVES, file=sys.stderr)
    result = run.result
    if length is None:
        length = (result.symmetry and result.symmetry.length) or model.spec.max_length
    elif not 2 <= length <= MAX_LENGTH:
        raise SettingError(f"--length {length} is not allowed: use 2 to {MAX_LENGTH:,}.")
    inputs = random_inputs(model.spec, result, length)
    example = {"inputs": inputs}
    if model.takes_valid:
        example["valid"] = torch.ones(inputs.shape[:2], dtype=torch.bool)
    return model, example
