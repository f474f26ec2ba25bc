"""Small settings and data that keep the suite quick."""

import json
import os
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from proxyless_cli.cli import main
from proxyless_cli.config import MobileSpaceConfig, TrainerConfig
from proxyless_cli.runtimes.formats import LiteRt
from proxyless_cli.spaces import make_space
from proxyless_cli.training.compute import Compute

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "proxyless_cli"]
TINY_SPACE = [
    "space=small",
    "space.stem=8",
    "space.first_block=null",
    "space.widths=[8,16]",
    "space.depths=[2,2]",
    "space.strides=[2,1]",
    "space.head=32",
    "space.kernels=[3,5]",
]
TINY_TREE = ["space=pyramid_tree", "space.blocks=1", "space.features=64"]
TINY_DATA = ["data.resolution=8", "data.samples=256", "data.batch_size=32"]
SHORT = ["warmup_epochs=1", "epochs=2", "trainer.accelerator=cpu"]
TINY = [*TINY_SPACE, *TINY_DATA, *SHORT]
QUICK_PROFILE = ["hardware.rounds=1", "hardware.networks=10"]
COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}
needs_litert = pytest.mark.skipif(not LiteRt.is_installed(), reason="needs the litert extra")


def put_on_path(monkeypatch, name, *command):
    """A program of this name, which runs `command` with its arguments."""
    program = Path("bin", name).absolute()
    program.parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)


def run(command, out, *arguments):
    """Runs a command in this process, and returns its result.json, if it has one."""
    assert main([command, f"out={out}", *map(str, arguments)]) == 0
    return read(Path(out, "result.json")) if Path(out, "result.json").exists() else None


def read(path):
    return json.loads(path.read_bytes())


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]


def write_images(root, count=12, colours=COLOURS, size=(24, 20), seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels = np.array(colour) + rng.integers(-25, 26, (size[1], size[0], 3))
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{seed}-{index}.png")
    return root


def cpu():
    return Compute(TrainerConfig(accelerator="cpu"))


def tiny_space(resolution=8, **changes):
    shape = {"widths": [8, 16], "depths": [2, 2], "strides": [2, 1], "kernels": [3, 5]} | changes
    config = MobileSpaceConfig(
        resolution, stem=8, stem_stride=1, first_block=None, head=16, **shape
    )
    return make_space(config, 10, resolution)


@torch.no_grad()
def randomized(network):
    """Fresh BatchNorm does nothing or zeroes its branch, and either would hide a mistake."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor.normal_(0, 0.2)
    return network


def signalling_plugin(name, step, rank=0):
    """The override for a plugin that signals its own process before a weight step, once."""
    Path("signalling.py").write_text(
        f"""
import itertools, os, signal
from proxyless_cli.training.learner import Learner

def step(self, *arguments, original=Learner.step, calls=itertools.count()):
    if next(calls) == {step} and os.environ.get("RANK", "0") == "{rank}":
        if not os.path.exists({str(Path("signalled").absolute())!r}):
            open({str(Path("signalled").absolute())!r}, "w").close()
            os.kill(os.getpid(), signal.{name})
    return original(self, *arguments)

Learner.step = step
"""
    )
    return "plugin=signalling.py"
