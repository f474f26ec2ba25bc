"""SIGKILL at seeded random moments. PROXYLESS_KILLS=20 tries that many, in place of three."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import COMMAND, TINY, TINY_DATA, read_metrics, run

from proxyless_cli.cli import main

SEARCH = ["search", *TINY, "hardware=mobile", "budget_ms=0.09"]
RETRAIN = ["retrain", "arch=mobilenet_v2", "width=0.1", *TINY_DATA, "epochs=3", "hardware=none"]
JOBS = [SEARCH, [*SEARCH, "algorithm=reinforce"], RETRAIN]
# Each job has 24 weight steps, and a search's first 8 are the warm-up. Every fifth kill is early.
KILLER = """
import io, itertools, os, signal, threading, torch
from proxyless_cli.training.learner import Learner

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def save_half(state, file, save=torch.save):
    save(state, whole := io.BytesIO())
    file.write(whole.getvalue()[: whole.tell() // 2])
    file.flush()
    die()

def step(self, *arguments, original=Learner.step, calls=itertools.count()):
    number = next(calls)
    if number == {step} and {writing}:
        torch.save = save_half
    elif number == {step}:
        threading.Timer({delay}, die).start()
    elif number == 23:
        threading.Event().wait()
    return original(self, *arguments)

Learner.step = step
"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROXYLESS_KILLS", 3))))
def test_a_killed_run_resumes_bit_for_bit(seed, tmp_path):
    rng, (command, *arguments) = np.random.default_rng(seed), JOBS[seed % 3]
    step = rng.integers(1, 8 if seed % 5 == 0 else 23)
    moment = {"step": step, "delay": rng.uniform(0, 0.02), "writing": seed % 4 == 1}
    Path("killer.py").write_text(KILLER.format(**moment))
    doomed = [*arguments, "plugin=killer.py", "trainer.checkpoint_seconds=0", "out=killed"]
    assert subprocess.run([*COMMAND, command, *doomed]).returncode == -signal.SIGKILL
    assert main([command, "resume=killed"]) == 0
    run(command, "whole", *arguments)
    folders = tmp_path / "whole", tmp_path / "killed"
    for path in [*folders[0].glob("*.safetensors"), folders[0] / "architecture.json"]:
        assert path.read_bytes() == (folders[1] / path.name).read_bytes()
    states = (torch.load(folder / "checkpoint.pt")["task"] for folder in folders)
    weights = (state.get("learner", state)["network"] for state in states)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert read_metrics(folders[0]) == read_metrics(folders[1])
