"""How often a report claims a difference between equal setups, and how often it finds a true one.

Each simulated sweep has three rates for each PE, and is stored and read as a real one. A run gets a row right with a
probability that depends on the row, on its seed, on the run itself, and on how well its PE suits that row.
"""

import argparse
import hashlib
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri

import permlab

RATES = {0.001: -0.05, 0.003: 0.0, 0.01: -0.02}  # and what each costs, in probits
ACCURACY, VALIDATION_ROWS = 0.75, 256
# Standard deviations in probits. The last two move a run's accuracy by about 0.01 and 0.02.
OF_A_ROW, OF_A_PE_ON_A_ROW, OF_A_SEED, OF_A_RUN = 0.7, 0.4, 0.03, 0.06
OF_AN_ANSWER = (1 - OF_A_ROW**2 - OF_A_PE_ON_A_ROW**2) ** 0.5


def store_sweep(folder: Path, source: np.random.Generator, gains: dict[str, float], seeds: int, rows: int) -> None:
    """`gains` has each PE's true accuracy, less ACCURACY."""
    of_rows = OF_A_ROW * source.normal(size=VALIDATION_ROWS + rows)
    of_seeds = OF_A_SEED * source.normal(size=seeds)
    for pe, gain in gains.items():
        own_rows = of_rows + OF_A_PE_ON_A_ROW * source.normal(size=len(of_rows))
        for rate, seed in itertools.product(RATES, range(seeds)):
            skill = ndtri(ACCURACY + gain) + RATES[rate] + of_seeds[seed] + OF_A_RUN * source.normal()
            is_right = source.random(len(own_rows)) < ndtr((skill + own_rows) / OF_AN_ANSWER)
            store_run(folder / f"{pe}-{rate}-{seed}", pe, rate, seed, *np.split(is_right, [VALIDATION_ROWS]))


def store_run(folder: Path, pe: str, rate: float, seed: int, validation: np.ndarray, test: np.ndarray) -> None:
    result = {
        "format": 2,
        "status": "done",
        "objective": "classes",
        "choices": {"task": "simulated", "pe": pe, "seed": seed},
        "config": {"seed": seed, "optimizer": {"lr": rate}},
        "metrics": {"test/accuracy": test.mean()},
        "training": {"validation": {"val/accuracy": validation.mean()}},
    }
    result["checksum"] = hashlib.sha256(json.dumps(result, sort_keys=True).encode()).hexdigest()[:16]
    folder.mkdir()
    (folder / "result.json").write_text(json.dumps(result))
    by_row = np.array([np.arange(len(test)), np.ones(len(test)), test], np.float32)
    np.savez(folder / "test_rows.npz", **{"test/accuracy": by_row})


def share_of_sweeps(sweeps: int, pes: int, seeds: int, rows: int, gain: float) -> float:
    """With no gain, the share in which anything is called better, worse or best. Otherwise, in which it is found."""
    source = np.random.default_rng([pes, seeds, rows, round(100 * gain)])
    count = 0
    for _ in range(sweeps):
        with tempfile.TemporaryDirectory() as folder:
            store_sweep(Path(folder), source, dict.fromkeys("abcde"[:pes], 0.0) | {"b": gain}, seeds, rows)
            results = permlab.read_results(folder)
            findings = results.compare("pe", against="a").set_index("pe").finding
            if gain:
                count += findings["b"] == "better"
            else:
                count += findings.isin(["better", "worse"]).any() or r"\textbf" in results.to_latex()
    return count / sweeps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=400, help="of equal setups; a quarter as many have a gain")
    sweeps = parser.parse_args().sweeps
    print("| PEs | Seeds | Test rows | False claims | Finds +0.05 | Finds +0.10 | Finds +0.20 |")
    for pes, seeds, rows in itertools.product((2, 4), (3, 5), (70, 4000)):
        false = share_of_sweeps(sweeps, pes, seeds, rows, 0)
        found = [f"{share_of_sweeps(sweeps // 4, pes, seeds, rows, gain):.0%}" for gain in (0.05, 0.1, 0.2)]
        print(f"| {pes} | {seeds} | {rows:,} | {false:.1%} | {' | '.join(found)} |", flush=True)
