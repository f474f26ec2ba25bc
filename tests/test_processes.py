"""More than one process: `trainer.processes`, and torchrun nodes on loopback."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import COMMAND, QUICK_PROFILE, TINY, read, read_metrics, run, signalling_plugin

# Each rank leaves its final state in rank-N.pt, and the names of its last threads in rank-N.txt.
WITNESS = """
import atexit, os, pathlib, torch
from proxyless_cli.training.loop import Loop

stem = os.path.abspath(f"rank-{os.environ.get('RANK', 0)}")

def run(self, phase, original=Loop.run):
    original(self, phase)
    torch.save(self.state_dict()["task"], f"{stem}.pt")

@atexit.register
def list_threads():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    pathlib.Path(f"{stem}.txt").write_text("".join(name.read_text() for name in names))

Loop.run = run
"""
TWO = "trainer.processes=2"


@pytest.fixture
def witness():
    Path("witness.py").write_text(WITNESS)
    return "plugin=witness.py"


def assert_ranks_agree():
    torch.testing.assert_close(torch.load("rank-0.pt"), torch.load("rank-1.pt"), rtol=0, atol=0)


def assert_no_thread_of_the_group_is_left(rank):
    """One that drops a tensor while Python shuts down aborts the process."""
    assert "gloo" not in Path(f"rank-{rank}.txt").read_text()


def proxyless(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("algorithm", ["gradient", "reinforce"])
def test_two_processes_search_in_step(algorithm, witness, tmp_path):
    arguments = [*TINY, *QUICK_PROFILE, f"algorithm={algorithm}", "budget_ms=9"]
    done = proxyless("search", *arguments, TWO, witness, "out=s")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Search finished") == 1
    assert_ranks_agree()
    assert_no_thread_of_the_group_is_left(0)
    assert torch.load("rank-1.pt")["algorithm"]["alphas"]["values"].any()
    assert len(read_metrics(tmp_path / "s")) == 3


def test_two_torchrun_nodes_learn_as_one_process_and_count_each_image_once(witness, tmp_path):
    run("search", "s", *TINY, "hardware=none", "algorithm=random")
    arguments = ["arch=s", "data.samples=null", "data.batch_size=33", "epochs=5"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={n}", "-m", "proxyless_cli", "retrain", *arguments, witness],
            env=environment,
        )
        for n in range(2)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert_ranks_agree()
    assert_no_thread_of_the_group_is_left(0)
    assert_no_thread_of_the_group_is_left(1)
    (folder,) = (tmp_path / "outputs").iterdir()
    together, alone = read(folder / "result.json"), run("retrain", "alone", *arguments)
    assert together["top1"] > max(70, alone["top1"] - 8)
    assert together["confusion"] == run("evaluate", "e", f"model={folder}")["confusion"]


def test_two_processes_stop_together_and_resume_bit_for_bit(tmp_path):
    arguments = ["search", *TINY, "hardware=mobile", TWO]
    assert proxyless(*arguments, "out=whole").returncode == 0
    plugin = signalling_plugin("SIGTERM", 13)
    with Path(plugin.removeprefix("plugin=")).open("a") as file:
        file.write(WITNESS)
    stopped = proxyless(*arguments, plugin, "out=stopped")
    assert (stopped.returncode, stopped.stderr) == (130, "")
    assert_no_thread_of_the_group_is_left(0)
    assert proxyless("search", "resume=stopped").returncode == 0
    weights = (tmp_path / name / "inherited.safetensors" for name in ("whole", "stopped"))
    assert len({path.read_bytes() for path in weights}) == 1


def test_a_mistake_is_reported_once_and_a_death_is_noticed():
    refused = proxyless("search", *TINY, "hardware=none", TWO, "data.batch_size=3")
    assert refused.stderr.count("too small for 2 processes") == 1
    killed = proxyless("search", *TINY, "hardware=none", TWO, signalling_plugin("SIGKILL", 3, 1))
    assert (killed.returncode, killed.stderr) == (
        1,
        "Error: Another process of this run stopped.\n",
    )


def test_a_process_that_cannot_start_is_noticed(refusal, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    assert "Another process" in refusal("search", *TINY, "hardware=none", TWO)
