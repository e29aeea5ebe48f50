"""Made-up results, and the report on them."""

import json

import numpy as np
from lab import rewrite_result


def result(lab, name, score, seed=0, pe="none", lr=0.1, task="sorted", **more):
    contents = {
        "format": 1,
        "status": "done",
        "choices": {"task": task, "model": "transformer", "pe": pe, "mask": "none", "pool": "mean", "seed": seed},
        "metrics": {"test/accuracy": score},
        "symmetry": {"group": "all", "length": 10, "order": 3628800, "residual": 2e-16},
        "ceiling": 0.5,
        "data": {"rows": 12000},
        "config": {"seed": seed, "optimizer": {"lr": lr}},
    }
    return lab.write(f"out/{name}/result.json", json.dumps(contents | more))


def scored_run(folder, pe, seed, rows, validation=0.5, lr=0.1, mask="none", task="sorted", groups=None, **more):
    """Store a run as docs/run-format.md describes it. `rows` has each test row's value, by the score's name."""
    rows = rows if isinstance(rows, dict) else {"test/accuracy": rows}
    folder = folder / f"{len(list(folder.glob('*/result.json'))):04}"
    folder.mkdir(parents=True)
    contents = {
        "format": 2,
        "status": "done",
        "objective": "regression" if "test/mae" in rows else "classes",
        "choices": {"task": task, "model": "transformer", "pe": pe, "mask": mask, "pool": "mean", "seed": seed},
        "config": {"seed": seed, "optimizer": {"lr": lr}, "task": {"length": 10}} | more.pop("config", {}),
        "metrics": {name: None if values is None else float(np.mean(values)) for name, values in rows.items()},
        "training": {"validation": {name.replace("test/", "val/"): validation for name in rows}},
    }
    rewrite_result(folder, contents | more)
    arrays = {
        name: [np.arange(len(values)) if groups is None else groups, np.ones(len(values)), values]
        for name, values in rows.items()
        if values is not None
    }
    np.savez(folder / "test_rows.npz", **arrays)
    return folder


def level(score, rows=4000):
    """Rows that all have one value, so that they add nothing to an interval."""
    return np.full(rows, score)


def report(lab, *words):
    outcome = lab.command("report", "out", *words)
    assert outcome.status == 0, outcome.text
    return outcome.out, (lab.out / "report.html").read_text()
