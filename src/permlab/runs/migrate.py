"""Converting what releases 1.0.0 to 1.2.0 stored (format 1) to format 2. No other module knows about old runs.

Everything happens in memory, and the stored files stay as they are. The three releases are told apart by the keys that
they wrote, since some runs have a wrong version string. For a damaged record, these functions raise LookupError,
TypeError or AttributeError.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from permlab.runs.integrity import FORMAT
from permlab.runs.plan import Plan, digest, is_only_for_testing, renamed

# The settings that a release added, each with the value at which it changes nothing.
_FILE_SETTINGS_OF_1_1 = dict.fromkeys(["sequence", "time", "recent"]) | {
    "next": False,
    "ties": "random",
    "dates": "auto",
    "missing": "refuse",
    "channels": "auto",
}
_FILE_SETTINGS_OF_1_2: dict[str, Any] = {"exact_labels": False, "horizon": 1} | dict.fromkeys(
    ["static", "numbers", "categories", "time_format", "label_pattern", "window", "holdout"]
)
_FILE_SETTINGS_OF_2_0: dict[str, Any] = {"positive": None}
_ADDED_ARGUMENTS: dict[str, dict[str, Any]] = {
    "permlab.nn.Transformer": {"norm_first": False, "activation": "relu", "scalable_softmax": False},
    "permlab.nn.Rope": {"share": 1.0, "keep_frequencies": False}
    | dict.fromkeys(["skip_every", "stretch", "max_positions"]),
    "permlab.data.FileTask": _FILE_SETTINGS_OF_1_1 | _FILE_SETTINGS_OF_1_2,
}
_ADDED_SETTINGS: dict[str, Any] = {
    "audit": True,
    "init_from": None,
    "loss": {},
    "learner": {"_target_": "permlab.training.Learner"},
}
_ADDED_TRAINER_SETTINGS = {"accumulate_grad_batches": 1, "precision": "32-true", "monitor": None}
_ADDED_CHOICES = {"optimizer": "adamw", "scheduler": "auto", "loss": "auto", "learner": "default"} | dict.fromkeys(
    ["metrics", "callbacks", "logger"]
)

# The keys of encoding.json, by the release that added them.
_ENCODING_KEYS = {
    "1.0": "layout names width delimiter sheet inputs label decimal vocabulary classes",
    "1.1": "next_label group is_conll sequence time dates seed selection",
    "1.2": "static event_kinds static_kinds regression time_kind remarks",
}
# Format 1 did not store the objective, but each one except "classes" had a score that no other one reported.
_OBJECTIVE_BY_SCORE = {"mae": "regression", "bits": "language", "exact_match": "elements", "mrr": "ranking"}
_TASK_DESCRIPTIONS_OF_1_0 = {
    "permlab.data.Sorted": "Is the row sorted, or a shuffle of a sorted row?",
    "permlab.data.Direction": "Is the row ascending or descending?",
    "permlab.data.SortedHard": "Is the row sorted, or is one adjacent pair swapped?",
    "permlab.data.SumThreshold": "Is the row's sum above its expected value?",
    "permlab.data.Parity": "Is the row's sum odd?",
    "permlab.data.MaxValue": "What is the largest of a set of reals from 0 to 100?",
    "permlab.data.Shapes": "Do these 3-D points lie on a sphere, a cylinder, two planes or a hyperboloid?",
}
# Without `min_length`, these tasks had rows of all lengths. Any other task had rows of one length.
_FORMAL_TASKS = """EvenPairs ModularArithmetic CycleNavigation StackManipulation BracketedArithmetic SolveEquation
    Duplicate MissingDuplicate OddsFirst BinaryAddition BinaryMultiplication SquareRoot"""
# The one score that test_rows.npz held for each row. For the other objectives, it was the accuracy.
_ROW_SCORE_BY_OBJECTIVE = {"regression": "test/mae", "ranking": "test/ndcg"}


def _release_of(stored: dict[str, Any]) -> str:
    if "weights" in stored:
        return "1.2"
    return "1.1" if "scheduler" in stored["config"] else "1.0"


def plan(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the contents of a plan.json to format 2. In a result.json, convert the keys of its plan."""
    if stored.get("format") == FORMAT or "trainer" not in stored["config"]:
        return stored
    old = stored["config"]
    config = _ADDED_SETTINGS | old
    config["trainer"] = _with_defaults(old["trainer"], _ADDED_TRAINER_SETTINGS)
    if _release_of(stored) == "1.0":  # it had no choice of optimiser or schedule
        config["optimizer"] = _with_defaults(old.get("optimizer", {}), {"_target_": "torch.optim.AdamW", "fused": None})
        config["scheduler"] = {"_target_": "permlab.training.WarmupDecay", "patient": None}
    config = _with_added_arguments(config)
    for_testing = list(stored.get("for_testing", []))
    for group, section in old.items():
        if isinstance(section, dict):
            for_testing += [f"{group}.{name}" for name in section.get("_test_only_", [])]
    return stored | {
        "choices": _with_defaults(stored["choices"], _ADDED_CHOICES),
        "config": config,
        "for_testing": for_testing,
    }


def _with_defaults(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Add the `defaults` that `stored` lacks, after its own keys."""
    return stored | defaults | stored


def _with_added_arguments(node: Any) -> Any:
    """Return a config in which each packaged class has all the arguments that it takes today.

    A plug-in whose YAML inherited a packaged one was given an added argument only if its class took it. Such
    arguments are listed under `_optional_`, so that `build` drops them if the class does not accept them.
    """
    if not isinstance(node, dict):
        return node
    node = {name: _with_added_arguments(value) for name, value in node.items() if name != "_test_only_"}
    target = node.get("_target_")
    if target == "permlab.data.FileTask":
        node = _with_defaults(node, _FILE_SETTINGS_OF_2_0)
        if node.get("ties", "random") == "random":  # it was the default. encoding.json keeps what the run did
            node["ties"] = "auto"
    if target in _ADDED_ARGUMENTS:
        return _with_defaults(node, _ADDED_ARGUMENTS[target])
    for added in _ADDED_ARGUMENTS.values():
        if added.keys() <= node.keys():
            node["_optional_"] = [name for name, value in added.items() if node[name] == value]
    return node


def result(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Convert the contents of the result.json in a run's `folder` to format 2."""
    if stored["format"] == FORMAT:
        return stored
    current = plan(stored)
    if stored["status"] == "failed":
        return current
    run_plan = Plan.from_json(current)
    task = run_plan.config.get("task", {})
    target = task.get("_target_")
    scores = [name.removeprefix("test/") for name, value in stored["metrics"].items() if value is not None]
    objective = next((name for score, name in _OBJECTIVE_BY_SCORE.items() if score in scores), "classes")
    files = ["checkpoint.ckpt", "test_rows.npz"]
    if target == "permlab.data.Text" or _is_file_run(stored) or (folder / "encoding.json").exists():
        files.append("encoding.json")
    # The panel's name is a digest of the task as it was then. Release 1.2.0 left its new settings out of the name at
    # their defaults, so that it could read the panels of 1.1.0.
    new_defaults = _FILE_SETTINGS_OF_1_2 | _FILE_SETTINGS_OF_2_0
    old_task = {name: value for name, value in task.items() if (name, value) not in new_defaults.items()}
    if old_task.get("ties") == "auto":
        old_task["ties"] = "random"
    return current | {
        "objective": objective,
        "test_length": _test_length(task),
        "checksums": dict.fromkeys(files),  # none were stored, so only the archives' own CRCs can be checked
        "about": stored.get("about") or _TASK_DESCRIPTIONS_OF_1_0.get(target, ""),
        "training": stored.get("training", {}) | {"validation_digest": _validation_digest(stored, run_plan)},
        "panel": replace(run_plan, config=run_plan.config | {"task": old_task}).test_set_digest(),
    }


def _test_length(task: dict[str, Any]) -> int | None:
    """Return the length of the task's rows if they all had the same, and otherwise None."""
    is_formal = str(task.get("_target_")).removeprefix("permlab.data.") in _FORMAL_TASKS.split()
    shortest = task.get("min_length") or (1 if is_formal else task.get("length"))
    return shortest if type(shortest) is int and shortest == task.get("length") else None


def scores_by_row(
    archive: Mapping[str, np.ndarray], stored_result: dict[str, Any], objective: str
) -> Mapping[str, np.ndarray]:
    """Return the arrays of a test_rows.npz by their scores' names. Format 1 had one score, at the ordinary length."""
    if stored_result["format"] == FORMAT:
        return archive
    score = archive["score"]
    name = _ROW_SCORE_BY_OBJECTIVE.get(objective, "test/accuracy")
    return {name: np.stack([archive["group"], np.ones(len(score)), score])}


def _is_file_run(stored: dict[str, Any]) -> bool:
    """Return True if a result is from a run on `task=file`, or on a subclass of its task."""
    return {"dropped_rows", "tokens", "lengths"} <= stored.get("data", {}).keys()


def _validation_digest(stored: dict[str, Any], run_plan: Plan) -> str:
    """Digest all that determined the validation rows, since the rows themselves were not recorded.

    For a file, that includes the release, since each release split files differently.
    """
    settings = {
        name: value
        for name, value in run_plan.settings.items()
        if name.startswith(("task.", "data.seed", "data.validation_rows")) and not is_only_for_testing(name)
    }
    chosen_by = [renamed(settings, run_plan.fingerprint.data)]
    if run_plan.fingerprint.data:
        chosen_by.append(_release_of(stored))
    if run_plan.settings.get("task.test_path"):
        chosen_by.append(stored["training"].get("validation_digest", "own test file"))
    return digest(chosen_by)


def encoding(stored: dict[str, Any], stored_result: dict[str, Any]) -> dict[str, Any]:
    """Convert the contents of an encoding.json to format 2. The run's result.json tells which release wrote it."""
    if stored_result["format"] == FORMAT:
        return stored
    if stored_result["config"]["task"]["_target_"] == "permlab.data.Text":
        return {"characters": stored["characters"]}
    if not _is_file_run(stored_result):
        return stored
    release = _release_of(stored_result)
    expected = set(" ".join(keys for added_in, keys in _ENCODING_KEYS.items() if added_in <= release).split())
    if release == "1.2":
        expected.remove("is_conll")
    if not expected <= stored.keys():
        raise KeyError("encoding.json lacks a key")

    layout = stored["layout"]
    is_log = stored.get("sequence") is not None
    added: dict[str, Any] = dict.fromkeys(["next_label", "group", "sequence", "time", "time_kind"]) | {
        "static": [],
        "static_kinds": [],
        "event_kinds": [layout["tokens"]] * layout["per_step"] if is_log else [],
        "regression": not stored["classes"],
        "seed": 0,
        "dates": "auto",
        "remarks": [],
        "selection": {},
        "split_rules": 2 if release == "1.2" else 1,
    }
    current = _with_defaults(stored, added)
    if current.pop("is_conll", False):
        from permlab.data.files.read_options import CONLL

        current["delimiter"] = CONLL
    if release == "1.0" and stored["vocabulary"]:  # it kept each token's Unicode form
        from permlab.data.files.cells import normalise_unicode

        current["vocabulary"] = [list(map(normalise_unicode, field)) for field in stored["vocabulary"]]
    if current["delimiter"] == "\x1f":
        current["delimiter"] = "::"
    return current | {
        "roles": _roles_by_name(current),
        "is_pair": len(stored["inputs"]) > 1,
        "selection": {"ties": "random"} | current["selection"],
        "longest_step": None,
        "trusts_line_order": False,
        "has_valueless_events": False,
        "has_untimed_facts": False,
        "raw_durations": True,
    }


def _roles_by_name(stored: dict[str, Any]) -> dict[str, list[int | str]]:
    """Return the names of the columns that have each role. Format 1 stored the columns' indices."""
    from permlab.data.files.frames import column_labels

    columns = column_labels(stored["names"], stored["width"])
    indices = {name: [stored[name]] for name in ("group", "sequence", "time")} | {
        "input": [index for group in stored["inputs"] for index in group],
        "static": stored["static"],
        "label": [stored["label"], stored["next_label"]],
        "side": [],
    }
    return {role: [columns[each] for each in own if each is not None] for role, own in indices.items()}


def unrecorded_exports(folder: Path) -> list[str]:
    """Return the exports of a format 1 report, which listed them without checksums."""
    listing = folder / "exports" / ".written"
    return listing.read_text(errors="replace").replace("\\", "/").splitlines() if listing.is_file() else []


def is_page(path: Path) -> bool:
    """Return True for an HTML page that any release wrote."""
    return '<footer class="quiet">Made by permlab ' in path.read_text(errors="replace")


def is_unrecorded_report(folder: Path, name: str) -> bool:
    """Return True if a file that has no recorded checksum belongs to a format 1 report, judging by its contents."""
    if name == "report.html":
        return is_page(folder / name)
    text = (folder / name).read_text(errors="replace")
    if name == "results.csv":
        return ",symmetry/group,symmetry/decided,symmetry/architectural," in text.partition("\n")[0]
    if name == "summary.json":
        try:
            return {"format", "verdict", "comparisons", "commands"} <= json.loads(text).keys()
        except (ValueError, AttributeError):
            return False
    return name in unrecorded_exports(folder)
