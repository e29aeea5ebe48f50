"""The format of result.json."""

import json
import math
from pathlib import Path
from typing import Any

from permlab.errors import PermlabError

FORMAT = 1
Result = dict[str, Any]


class UnreadableResultError(PermlabError):
    """A result.json that is damaged, or from a later release."""


def _number_or_null(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and math.isfinite(value))


def _numbers(values: Any) -> bool:
    return isinstance(values, dict) and all(map(_number_or_null, values.values()))


def _texts(values: Any, kind: type[Any]) -> bool:
    return isinstance(values, kind) and all(
        isinstance(each, str) for each in (values.values() if kind is dict else values)
    )


def _fault(result: Any) -> str | None:
    if not isinstance(result, dict) or type(result.get("format")) is not int:
        return "it has no format number"
    if result["format"] > FORMAT:
        return f"it has format {result['format']}, so it needs a later release of permlab"
    sound = {
        "status": result.get("status") in ("done", "failed"),
        "choices": isinstance(result.get("choices"), dict),
        "config": isinstance(result.get("config"), dict) and isinstance(result["config"].get("model", {}), dict),
    }
    fingerprint = result.get("fingerprint", {})
    sound["fingerprint"] = isinstance(fingerprint, dict) and all(
        _texts(fingerprint.get(kind, {}), dict) for kind in ("plugins", "data")
    )
    sound |= {name: _texts(result.get(name, []), list) for name in ("notes", "code_paths")}
    sound["metrics"] = _numbers(result.get("metrics", {}))
    sound["symmetry"] = isinstance(result.get("symmetry") or {}, dict)
    if result.get("status") == "done":
        metrics, symmetry, history = result.get("metrics"), result.get("symmetry"), result.get("history", [])
        probe = result.get("probe") or {"accuracy": [], "chance": 0}
        sound |= {
            "metrics": _numbers(metrics) and result["metrics"].get(main_metric(result)) is not None,
            "symmetry": symmetry is None
            or (
                isinstance(symmetry, dict)
                and isinstance(symmetry.get("group"), str)
                and _texts(symmetry.get("faults") or [], list)
            ),
            "history": isinstance(history, list) and all(_numbers(row) and row.get("step") for row in history),
            "probe": isinstance(probe, dict)
            and isinstance(probe.get("accuracy"), list)
            and all(type(each) in (int, float) for each in (*probe["accuracy"], probe.get("chance"))),
        }
        sound |= {name: _number_or_null(result.get(name)) for name in ("ceiling", "chance")}
        sound |= {name: isinstance(result.get(name, {}), dict) for name in ("data", "training")}
    return next((f'its "{name}" is missing or malformed' for name, fine in sound.items() if not fine), None)


def main_metric(result: Result) -> str:
    return "test/accuracy" if result["metrics"].get("test/mae") is None else "test/mae"


def read_result(path: Path) -> Result:
    """The contents of a result.json. Raises FileNotFoundError if there is none."""
    try:
        result = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise UnreadableResultError(f"{path} cannot be read: it is not JSON ({error}).") from error
    if fault := _fault(result):
        raise UnreadableResultError(f"{path} cannot be read: {fault}.")
    return result
