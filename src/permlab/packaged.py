"""Where the packaged config is: beside the code in a wheel, and at the top of a checkout."""

from pathlib import Path

_BESIDE_PACKAGE = Path(__file__).parent / "conf"
PACKAGED = _BESIDE_PACKAGE if _BESIDE_PACKAGE.is_dir() else Path(__file__).parents[2] / "conf"
