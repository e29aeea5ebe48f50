"""Submitit, Slurm and Ray for real: with a plug-in, a failure, a second sweep and the report."""

import os
import shutil
import signal
import subprocess
import tempfile

import psutil
import pytest
from lab import PLUGINS, ROOT, SMALL, wait_for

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


def test_a_preempted_job_continues_from_its_checkpoint(lab):
    pytest.importorskip("submitit")
    settings = [*SMALL, "trainer.max_steps=600", "trainer.checkpoint_seconds=0", "model.dropout=0.1"]
    sweep = lab.start(*settings, "hydra/launcher=submitit_local")
    wait_for(lambda: list(lab.out.glob("*/checkpoint.ckpt")))
    children = psutil.Process(sweep.pid).children(recursive=True)
    (job,) = (child for child in children if "submitit.core._submit" in child.cmdline() and not child.children())
    job.send_signal(signal.SIGUSR2)
    text, _ = sweep.communicate(timeout=200)
    assert sweep.returncode == 0 and "Failed" not in text, text
    lab.train(*settings, "output_dir=whole")
    (broken,), (whole,) = lab.results(), lab.results("whole")
    assert 0 < broken["training"]["continued_from"] < 600 and broken["history"] == whole["history"]


DYING = """
    import os
    from permlab.nn import DeepSets

    def make(spec, number):
        with open("started", "a") as file:
            file.write(str(number))
        return DeepSets(spec) if number else os.kill(os.getpid(), 9)
"""


def test_a_slurm_job_that_dies_while_others_are_queued(lab):
    pytest.importorskip("submitit")
    if not shutil.which("slurmctld"):
        pytest.skip("Slurm is not installed")
    lab.write("dying.py", DYING)
    lab.write("model/dying.yaml", "_target_: dying.make\nnumber: 0")
    # This Slurm keeps no accounts, from which submitit learns that a job has died.
    lab.write("bin/sacct", "#!/bin/sh\nsqueue -r -t all -o '%i|%T|%N' | sed '1c JobID|State|NodeList'").chmod(0o755)
    sweep = ["-m", "--config-dir=.", "model=dying", "model.number=0,1,2,3", "hydra/launcher=submitit_slurm"]
    text = lab.finish(
        *SMALL,
        *sweep,
        "hydra.launcher.array_parallelism=1",
        status=1,
        prefix=[*isolated(), ROOT / "tests/support/one_node_slurm.sh"],
        env=os.environ | {"PATH": f"{lab.folder / 'bin'}:{os.environ['PATH']}"},
    )
    assert sorted((lab.folder / "started").read_text()) == list("0123"), text
    assert [result["config"]["model"]["number"] for result in lab.results() if result["status"] == "failed"] == [0]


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
