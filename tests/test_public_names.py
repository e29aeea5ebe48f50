"""Every public name has a docstring whose example runs, and its signature stands in docs/api.md."""

import dataclasses
import doctest
import inspect
import re

import numpy as np
import pytest
import torch
from lab import ROOT

import permlab

MODULES = [permlab, permlab.nn, permlab.data, permlab.training, permlab.testing, permlab.reorder, permlab.verdict]
NAMES = {
    name: getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
# Their examples need a trained run or the reader's own data. The manual's examples of them are run instead.
NOT_RUN = {
    "Answer",
    "Entrant",
    "Learner",
    "Results",
    "TaskData",
    "evaluate",
    "load",
    "order_matters",
    "read_results",
    "train",
}


def takes_arguments(thing):
    """Results and other records list their fields instead, and FileTask has the settings of docs/files.md."""
    is_record = dataclasses.is_dataclass(thing) or thing in (permlab.Batch, permlab.data.FileTask)
    return not is_record and not (inspect.isclass(thing) and issubclass(thing, Exception))


def parameters_of(thing):
    parameters = list(inspect.signature(thing).parameters.values())
    return [] if [each.name for each in parameters] == ["args", "kwargs"] else parameters


class ByName(str):
    __repr__ = str.__str__


def signature_of(name):
    parameters = []
    for each in parameters_of(NAMES[name]):
        default = each.default
        if default is not each.empty and callable(default):
            default = ByName(getattr(default, "__name__", "..."))
        parameters.append(each.replace(annotation=each.empty, default=default))
    return f"{name}{inspect.Signature(parameters)}"


@pytest.mark.parametrize("name", NAMES)
def test_a_docstring_has_every_argument_and_an_example_that_runs(name, monkeypatch):
    docstring = inspect.cleandoc(NAMES[name].__doc__)
    if takes_arguments(NAMES[name]):
        described = " ".join(re.findall(r"(?m)^    ([\w*, ]+):", docstring.partition("Args:")[2]))
        assert {each.name for each in parameters_of(NAMES[name])} <= set(re.findall(r"\w+", described))
    names = {"np": np, "torch": torch} | {module.__name__.rpartition(".")[2]: module for module in MODULES}
    test = doctest.DocTestParser().get_doctest(docstring, names, name, None, 0)
    assert test.examples
    monkeypatch.chdir(ROOT)
    if name not in NOT_RUN:
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed


@pytest.mark.parametrize("name", NAMES)
def test_the_manual_lists_every_public_name_with_its_signature(name):
    page = " ".join((ROOT / "docs" / "api.md").read_text().split())
    assert f"`{name}`" in page
    assert not takes_arguments(NAMES[name]) or f" {signature_of(name)} " in page
