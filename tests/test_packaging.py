import os
import subprocess
import sys

import pytest
from lab import ROOT, SMALL

import permlab


@pytest.mark.parametrize(
    "module", [permlab, permlab.nn, permlab.data, permlab.testing, permlab.training], ids=lambda module: module.__name__
)
def test_public_names_have_docstrings(module):
    for name in module.__all__:
        documentation = getattr(module, name).__doc__
        assert documentation and not documentation.startswith(f"{name}("), name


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
    assert (tmp_path / "empty/outputs/default/report.html").exists() and (site / "permlab/py.typed").exists()
