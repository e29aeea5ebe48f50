"""Submitit, Slurm and Ray for real: with a plug-in, a failure, a second sweep and the report."""

import os
import shutil
import subprocess
import tempfile

import pytest
from lab import PLUGINS, ROOT, SMALL

pytestmark = pytest.mark.launchers


def isolated():
    """A prefix that gives a command loopback alone, and ends all that it started. Ray calls out when it starts."""
    prefix = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prefix += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    return prefix


def sweep_twice(lab, *launcher, **options):
    sweep = [*SMALL, "-m", PLUGINS, "model=gru", *launcher]
    text = lab.finish(*sweep, "model.width=32,-1", status=1, **options)
    assert sorted(result["status"] for result in lab.results()) == ["done", "failed"], text
    assert "Skipping 1 of 3" in lab.finish(*sweep, "seed=0,1,2", **options)
    assert [cell["seeds"] for cell in lab.summary()["cells"]] == [[0, 1, 2]]
    lab.train("-m", PLUGINS, "model=gru", "seed=0,1,2", "output_dir=local")
    done = [result["history"] for result in lab.results() if result["status"] == "done"]
    assert sorted(map(str, done)) == sorted(str(result["history"]) for result in lab.results("local"))


def test_submitit_local(lab):
    pytest.importorskip("submitit")
    sweep_twice(lab, "hydra/launcher=submitit_local")


def test_slurm(lab):
    pytest.importorskip("submitit")
    if not shutil.which("slurmctld"):
        pytest.skip("Slurm is not installed")
    sweep_twice(lab, "hydra/launcher=submitit_slurm", prefix=[*isolated(), ROOT / "tests/support/one_node_slurm.sh"])


def test_ray(lab):
    pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    prefix, home = isolated(), lab.write("home/ray_bootstrap_config.yaml", "{}").parent
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        quiet = {
            "HOME": str(home),
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        ray = (
            "hydra/launcher=ray",
            "hydra.launcher.ray.init.address=local",
            "+hydra.launcher.ray.init.include_dashboard=false",
        )
        sweep_twice(lab, *ray, prefix=prefix, env=os.environ | quiet)
