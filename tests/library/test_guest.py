"""`permlab.train` in someone else's script, with real processes."""

import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from lab import ON_CPU, SMALL, wait_for

pytestmark = pytest.mark.slow

HOST_SCRIPT = """
    import gc, logging, os, random, signal, sys, threading, warnings
    import hydra, joblib, numpy, psutil, torch
    from hydra.core.config_store import ConfigStore
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.utils import JobRuntime
    from omegaconf import OmegaConf
    import permlab

    def state():
        return [
            gc.isenabled(), gc.get_freeze_count(), torch.get_num_threads(), threading.active_count(), os.getcwd(),
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], dict(os.environ), [*sys.path],
            random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), sys.stdout,
            HydraConfig.get().job.name, JobRuntime().get("name"), hydra.version.getbase(), [*logging.root.handlers],
            ConfigStore.instance().list(""), OmegaConf.create({{"a": "${{now:}}"}}).a, psutil.Process().children(),
        ]

    @hydra.main(config_name="mine", version_base="1.2")
    def main(config):
        OmegaConf.register_new_resolver("now", lambda *_: "mine", replace=True)
        before = state()
        first = permlab.train("seed=0,1", *{settings}, "hydra.launcher.n_jobs=2", output_dir="out")
        second = permlab.train("pe=rope", *{settings}, output_dir="out")
        assert not (changed := [pair for pair in zip(before, state()) if pair[0] != pair[1]]), changed
        assert "lightning" not in sys.modules
        assert [run["status"] for run in first.runs + second.runs] == ["done"] * 3
        assert hydra.compose("mine").size == config.size == 3

    print("The script starts.")
    ConfigStore.instance().store("mine", {{"size": 3}})
    ConfigStore.instance().store("transformer", {{"foreign": 1}}, group="model")
    main()
"""

INTERRUPTED_SCRIPT = """
    import subprocess, sys
    import psutil, permlab

    mine = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, start_new_session=True)
    try:
        permlab.train("seed=0,1", "trainer.max_steps=100000", "hydra.launcher.n_jobs=2", output_dir="out")
    except KeyboardInterrupt:
        print("left:", [child.pid for child in psutil.Process().children()] == [mine.pid], mine.poll())
    mine.communicate(b"done")
"""


def start(lab, code):
    command = [sys.executable, lab.write("script.py", code)]
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores them
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, preexec_fn=heed_interrupts
    )


def test_twice_in_a_script_with_no_guard_and_its_own_hydra(lab):
    script = start(lab, HOST_SCRIPT.format(settings=[*SMALL, ON_CPU]))
    text, _ = script.communicate(timeout=300)
    assert script.returncode == 0 and text.count("The script starts.") == 1, text


def test_an_interrupt_ends_its_own_workers_and_no_others(lab):
    script = start(lab, INTERRUPTED_SCRIPT)
    try:
        wait_for(lambda: len(list(lab.out.glob("*/run.log"))) == 2)
        os.kill(script.pid, signal.SIGINT)
        text, _ = script.communicate(timeout=60)  # the workers hold this pipe too, so they have ended
    finally:
        script.kill()
    assert text.endswith("left: True None\n"), text
