"""The ssh path, against a real OpenSSH server on loopback with throwaway keys."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import TINY, TINY_SPACE, needs_litert, put_on_path, read, run

from proxyless_cli.runtimes import timing
from proxyless_cli.runtimes.board import Board

SSH, SSHD = shutil.which("ssh"), shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")
pytestmark = pytest.mark.skipif(not (SSH and SSHD), reason="needs OpenSSH's client and server")
# A name that a remote shell would split and run, unless it is quoted.
PYTHON = "./my python; touch hacked"
QUICK = [*TINY_SPACE, "space.kernels=[3]", "data.resolution=8", "device.rounds=2"]
BOARD = ["device=board", "device.host=board", f"device.python={PYTHON}", "device.networks=10"]


def wait_until_listening(server, port):
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail("sshd did not start")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, empty_cache):
    """The board's home folder. Its login prints a greeting, and its Python has no PyTorch."""
    home, keys = tmp_path / "home", tmp_path / "keys"
    for folder in (home / "absent", keys):
        folder.mkdir(parents=True)
    for module in ("torch", "proxyless_cli"):
        (home / "absent" / f"{module}.py").write_text("raise ImportError")
    interpreter = shlex.quote(sys.executable)
    (home / PYTHON).write_text(f'#!/bin/sh\nPYTHONPATH=absent exec {interpreter} -B "$@"\n')
    (home / PYTHON).chmod(0o755)
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", keys / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (keys / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {keys}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {keys}/user.pub\nAuthenticationMethods publickey\n"
        f'ForceCommand cd {home}; printf Welcome; eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    (keys / "known").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    (keys / "ssh").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {keys}/user\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {keys}/known\n"
    )
    put_on_path(monkeypatch, "ssh", SSH, "-F", keys / "ssh")
    monkeypatch.setattr(timing, "REST_SECONDS", 0)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([SSHD, "-D", "-e", "-f", keys / "sshd"]) as server:
        wait_until_listening(server, port)
        yield home
        server.terminate()


@pytest.mark.parametrize("runtime", ["onnx", pytest.param("litert", marks=needs_litert)])
def test_a_board_is_profiled_and_left_clean(runtime, home, tmp_path):
    core = min(os.sched_getaffinity(0))
    run("profile", "p", *BOARD, *QUICK, f"device.runtime={runtime}", f"device.cores=[{core}]")
    profile = read(tmp_path / "p" / "profile.json")
    assert profile["device"]["runtime"] == {"onnx": "ONNX Runtime", "litert": "LiteRT"}[runtime]
    assert all(entry["alone_ms"] > 0 for entry in profile["entries"])
    assert {path.name for path in home.iterdir()} == {"absent", Path(PYTHON).name}


def test_a_search_measures_on_the_board_and_a_stored_host_is_never_contacted(monkeypatch):
    board = [argument.replace("device", "hardware") for argument in BOARD]
    search = run("search", "s", *TINY, *board, "hardware.rounds=1", "budget_ms=50")
    assert search["measured_ms"] > 0
    put_on_path(monkeypatch, "ssh", "touch", "contacted", "--")
    assert run("evaluate", "e", "arch=s")["predicted_ms"] == search["predicted_ms"]
    assert not Path("contacted").exists()


def test_a_dropped_connection_is_made_again(monkeypatch, capsys):
    original, calls = Board.time, iter(range(10**6))

    def dropping(self, *arguments):
        if next(calls) == 40:
            self._ssh.kill()
        return original(self, *arguments)

    monkeypatch.setattr(Board, "time", dropping)
    assert run("profile", "p", *BOARD, *QUICK)["heldout_rmse_pct"] > 0
    assert capsys.readouterr().out.count("Trying again") == 1


def test_failures_name_their_cause(home, refusal):
    stranger = f"device.host=not-{getpass.getuser()}@board"
    assert "Permission denied" in refusal("profile", *BOARD, stranger)
    assert "host key" in refusal("profile", "device=board")
    (home / "absent" / "onnxruntime.py").write_text("raise ImportError('no onnxruntime')")
    assert "needs NumPy and onnxruntime" in refusal("profile", *BOARD)
    (home / "absent" / "onnxruntime.py").write_text("import sys; sys.stdin.read()")
    assert "no answer within" in refusal("profile", *BOARD, "device.timeout_seconds=2")
