"""What a reader should know before trusting a report's numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from permlab.report.cells import Cell, Run, varying
from permlab.report.findings import listed
from permlab.report.results import Results


def cautions_about(results: Results, cells: list[Cell]) -> list[str]:
    found = []
    for fault in sorted({fault for cell in cells for run in cell.runs for fault in run.symmetry.faults or []}):
        faulty = [cell for cell in cells if any(fault in (run.symmetry.faults or []) for run in cell.runs)]
        found.append(f"The audit found the fault {fault} in: {listed(faulty, varying(cells))}.")
    versions = defaultdict(set)
    for fingerprint in (cell.runs[0].result.plan.fingerprint for cell in cells):
        for name, version in (fingerprint.plugins | fingerprint.data | {"permlab's code": fingerprint.package}).items():
            versions[name].add(str(version))
    found += [
        f"These runs come from different versions of {PurePath(name).name}: compare them with care."
        for name, digests in versions.items()
        if len(digests) > 1
    ]
    found += _mixed_conditions([run for cell in cells for run in cell.runs])
    if results.missing:
        found.append(f"Runs with no result yet: {len(results.missing)}.")
    return found + list(map(str, results.damaged))


def _mixed_conditions(runs: list[Run]) -> Iterator[str]:
    """Such runs are reused and averaged, though their last digits may differ."""
    for library in ("torch", "lightning"):
        if len(used := Counter(run.result.versions[library] for run in runs if library in run.result.versions)) > 1:
            counts = ", ".join(f"{count} from {version}" for version, count in sorted(used.items()))
            yield f"These runs come from different versions of {library} ({counts}), yet are averaged."
    if len(devices := {str(run.result.training.device) for run in runs if run.result.training.device}) > 1:
        yield f"These runs were trained on different kinds of device: {' and '.join(sorted(devices))}."
