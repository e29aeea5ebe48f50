"""What a reader should know before trusting a report's numbers."""

from collections import Counter
from pathlib import PurePath

from permlab.report.findings import listed
from permlab.report.results import Results
from permlab.report.runs import code_of, disagreements
from permlab.report.setups import varying


def cautions_about(results: Results) -> list[str]:
    setups = results.candidates
    finished = [run.result for setup in setups for run in setup.runs]
    found = []
    faults = {setup: {fault for run in setup.runs for fault in run.symmetry.faults or []} for setup in setups}
    for fault in sorted(set().union(*faults.values())):
        faulty = [setup for setup in setups if fault in faults[setup]]
        found.append(f"The audit found the fault {fault} in: {listed(faulty, varying(setups))}.")
    for test_set in results.test_sets:
        if test_set.cannot_tune:
            found.append(
                f"On {test_set.title} the validation rows are the test rows, so {', '.join(test_set.cannot_tune)} was "
                "not tuned, and each value has a line of its own."
            )
    for name in disagreements(code_of(result) | result.plan.fingerprint.data for result in finished):
        found.append(f"These runs come from different versions of {PurePath(name).name}: compare them with care.")

    # Such runs are reused and averaged, though their last digits may differ.
    for library in ("torch", "lightning"):
        used = Counter(result.versions[library] for result in finished if library in result.versions)
        if len(used) > 1:
            counts = ", ".join(f"{count} from {version}" for version, count in sorted(used.items()))
            found.append(f"These runs come from different versions of {library} ({counts}), yet are averaged.")
    devices = {result.training.device for result in finished if result.training.device}
    if len(devices) > 1:
        found.append(f"These runs were trained on different kinds of device: {' and '.join(sorted(devices))}.")
    if results.missing:
        found.append(f"Runs with no result yet: {len(results.missing)}.")
    return found + list(map(str, results.damaged))
