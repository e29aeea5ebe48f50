"""What releases 1.0.0 to 1.2.0 stored (format 1), turned into today's form. No other module knows about old runs.

Everything happens in memory, and the stored files stay as they are. The three releases are told apart by the keys that
they wrote, since some runs have a wrong version string. A function here raises LookupError, TypeError or
AttributeError for a damaged record.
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
_FILE_SETTINGS_OF_2_0 = {"positive": None}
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
# Each objective but "classes" had a score that no other one reported.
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


# Without `min_length`, these tasks had rows of all lengths, and any other had rows of one.
_FORMAL_TASKS = """EvenPairs ModularArithmetic CycleNavigation StackManipulation BracketedArithmetic SolveEquation
    Duplicate MissingDuplicate OddsFirst BinaryAddition BinaryMultiplication SquareRoot"""
_SCORE_OF_A_ROW = {"regression": "test/mae", "ranking": "test/ndcg"}  # for other objectives it was the accuracy


def _release_of(stored: dict[str, Any]) -> str:
    if "weights" in stored:
        return "1.2"
    return "1.1" if "scheduler" in stored["config"] else "1.0"


def plan(stored: dict[str, Any]) -> dict[str, Any]:
    """A plan.json of any format, or the same keys of a result.json, as format 2 has them."""
    if stored.get("format") == FORMAT or "trainer" not in stored["config"]:
        return stored
    old = stored["config"]
    config = _ADDED_SETTINGS | old
    config["trainer"] = _filled(old["trainer"], _ADDED_TRAINER_SETTINGS)
    if _release_of(stored) == "1.0":  # it had no choice of optimiser or schedule
        config["optimizer"] = _filled(old.get("optimizer", {}), {"_target_": "torch.optim.AdamW", "fused": None})
        config["scheduler"] = {"_target_": "permlab.training.WarmupDecay", "patient": None}
    config = _with_added_arguments(config)
    for_testing = list(stored.get("for_testing", []))
    for group, section in old.items():
        if isinstance(section, dict):
            for_testing += [f"{group}.{name}" for name in section.get("_test_only_", [])]
    return stored | {
        "choices": _filled(stored["choices"], _ADDED_CHOICES),
        "config": config,
        "for_testing": for_testing,
    }


def _filled(stored: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    return stored | {name: value for name, value in added.items() if name not in stored}


def _with_added_arguments(node: Any) -> Any:
    """A config in which each packaged class has all the arguments that it has today.

    A plug-in whose YAML inherited a packaged one was given an added argument only if its class took it. Such
    arguments are listed under `_optional_`, so that `build` drops them if the class does not accept them.
    """
    if not isinstance(node, dict):
        return node
    node = {name: _with_added_arguments(value) for name, value in node.items() if name != "_test_only_"}
    if node.get("_target_") == "permlab.data.FileTask":
        node = _filled(node, _FILE_SETTINGS_OF_2_0)
        if node.get("ties", "random") == "random":  # it was the default. encoding.json keeps what the run did
            node["ties"] = "auto"
    if node.get("_target_") in _ADDED_ARGUMENTS:
        return _filled(node, _ADDED_ARGUMENTS[node["_target_"]])
    for added in _ADDED_ARGUMENTS.values():
        if added.keys() <= node.keys():
            node["_optional_"] = [name for name, value in added.items() if node[name] == value]
    return node


def result(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The result.json of a run's folder, of any format, as format 2 has it."""
    if stored["format"] == FORMAT:
        return stored
    current = plan(stored)
    if stored["status"] == "failed":
        return current
    run_plan = Plan.from_json(current)
    target = run_plan.config.get("task", {}).get("_target_")
    scores = [name.removeprefix("test/") for name, value in stored["metrics"].items() if value is not None]
    objectives = [name for score, name in _OBJECTIVE_BY_SCORE.items() if score in scores]
    files = ["checkpoint.ckpt", "test_rows.npz"]
    if target == "permlab.data.Text" or _is_of_a_table(stored) or (folder / "encoding.json").exists():
        files.append("encoding.json")
    as_written = run_plan
    if run_plan.settings.get("task.ties") == "auto":
        task = run_plan.config["task"] | {"ties": "random"}
        as_written = replace(run_plan, config=run_plan.config | {"task": task})
    return current | {
        "objective": objectives[0] if objectives else "classes",
        "test_length": _test_length(run_plan.config.get("task", {})),
        "checksums": dict.fromkeys(files),  # none were stored, so only the archives' own CRCs can be checked
        "about": stored.get("about") or _TASK_DESCRIPTIONS_OF_1_0.get(target, ""),
        "training": stored.get("training", {}) | {"validation_digest": _validation_digest(stored, run_plan)},
        # Release 1.2.0 left these settings out of the name at their defaults, so that it could read the files of 1.1.0.
        "panel": as_written.panel_name(
            without={f"task.{name}": value for name, value in (_FILE_SETTINGS_OF_1_2 | _FILE_SETTINGS_OF_2_0).items()}
        ),
    }


def _test_length(task: dict[str, Any]) -> int | None:
    is_formal = str(task.get("_target_")).removeprefix("permlab.data.") in _FORMAL_TASKS.split()
    shortest = task.get("min_length") or (1 if is_formal else task.get("length"))
    return shortest if type(shortest) is int and shortest == task.get("length") else None


def scores_by_row(
    archive: Mapping[str, np.ndarray], stored_result: dict[str, Any], objective: str
) -> Mapping[str, np.ndarray]:
    """The arrays of a test_rows.npz by their scores' names. Format 1 had one score, and none at further lengths."""
    if stored_result["format"] == FORMAT:
        return archive
    score = archive["score"]
    return {_SCORE_OF_A_ROW.get(objective, "test/accuracy"): np.stack([archive["group"], np.ones(len(score)), score])}


def _is_of_a_table(stored: dict[str, Any]) -> bool:
    return {"dropped_rows", "tokens", "lengths"} <= stored.get("data", {}).keys()


def _validation_digest(stored: dict[str, Any], run_plan: Plan) -> str:
    """A digest of all that chose the validation rows, since the rows are not known. Each release split files anew."""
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
    """An encoding.json of any format, as format 2 has it. The run's result.json tells which release wrote it."""
    if stored_result["format"] == FORMAT:
        return stored
    if stored_result["config"]["task"]["_target_"] == "permlab.data.Text":
        return {"characters": stored["characters"]}
    if not _is_of_a_table(stored_result):
        return stored
    release = _release_of(stored_result)
    expected = {key for added_in, keys in _ENCODING_KEYS.items() if added_in <= release for key in keys.split()}
    if release == "1.2":
        expected.remove("is_conll")
    if missing := expected - stored.keys():
        raise KeyError(*missing)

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
    current = _filled(stored, added)
    if current.pop("is_conll", False):
        from permlab.data.files.formats.hints import CONLL

        current["delimiter"] = CONLL
    if release == "1.0" and stored["vocabulary"]:  # it kept each token's Unicode form
        from permlab.data.files.cells import usual_form

        current["vocabulary"] = [list(map(usual_form, field)) for field in stored["vocabulary"]]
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
    """Format 1 gave each role as the position of one column, or of several."""
    from permlab.data.files.frames import column_labels

    columns = column_labels(stored["names"], stored["width"])
    positions = {name: [stored[name]] for name in ("group", "sequence", "time")} | {
        "input": [position for each in stored["inputs"] for position in each],
        "static": stored["static"],
        "label": [stored["label"], stored["next_label"]],
        "side": [],
    }
    return {role: [columns[each] for each in own if each is not None] for role, own in positions.items()}


def unrecorded_exports(folder: Path) -> list[str]:
    """The exports of a format 1 report, which listed them without checksums."""
    listing = folder / "exports" / ".written"
    return listing.read_text(errors="replace").replace("\\", "/").splitlines() if listing.is_file() else []


def is_page(path: Path) -> bool:
    """Return True for an HTML page that any release wrote."""
    return '<footer class="quiet">Made by permlab ' in path.read_text(errors="replace")


def is_unrecorded_report(folder: Path, name: str) -> bool:
    """Return True for a file of a report that has no record of checksums, judging by what each release wrote in it."""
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
