import os
import shutil
import subprocess
import sys

import pytest
from lab import ROOT, SMALL


def test_importing_permlab_loads_no_framework():
    code = "import sys, permlab; print(sys.modules.keys() & {'torch', 'lightning', 'hydra'})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_works_in_an_empty_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT], check=True, capture_output=True
    )
    (wheel,), site = (tmp_path / "dist").glob("*.whl"), tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, wheel], check=True
    )
    (tmp_path / "empty").mkdir()
    there = {"cwd": tmp_path / "empty", "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    code = "from permlab.sweep.composer import PACKAGED; print(PACKAGED)"
    assert subprocess.check_output([sys.executable, "-c", code], **there).strip() == str(site / "permlab" / "conf")
    subprocess.run([site / "bin" / "permlab", "train", "-m", "pe=none,rope", *SMALL], check=True, **there)
    subprocess.run([site / "bin" / "permlab", "inspect", "outputs/default"], check=True, **there)
    subprocess.run(
        [site / "bin" / "permlab", "ask", ROOT / "examples/data/baskets.csv", "task.label=meal"], check=True, **there
    )
    assert (tmp_path / "empty/outputs/default/report.html").exists() and (site / "permlab/py.typed").exists()


def test_make_names_a_python_that_is_too_old(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (old := tmp_path / "old.py").write_text("import sys\nsys.version_info = (3, 9, 6)\nexec(sys.argv[2])")
    done = subprocess.run(["make", f"PYTHON={sys.executable} {old}"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "needs Python 3.11 or later, and this is 3.9" in done.stderr
    assert not (tmp_path / ".venv").exists()
