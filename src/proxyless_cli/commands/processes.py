"""Starts and joins the other processes of a run: `trainer.processes` here, or torchrun's."""

import gc
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import torch

# Imported later, as an optimiser would, its default arguments hold on to the group for good.
import torch.distributed.nn
from torch import distributed

from proxyless_cli.errors import UserError
from proxyless_cli.terminal import log

_MEETING_FILE = "PROXYLESS_MEETING_FILE"
# The others wait while the leader profiles, which can take hours. A death is noticed at once.
_PATIENCE = timedelta(days=1)
_LOST = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|Read error|remote process exited"
)
_STOPPED = "Another process of this run stopped."


class LostProcessError(UserError):
    pass


@contextmanager
def _group(rank: int, size: int, meeting_file: str | None) -> Iterator[None]:
    backend = "gloo"
    if torch.cuda.device_count() > (local_rank := int(os.environ.get("LOCAL_RANK", 0))):
        torch.cuda.set_device(local_rank)
        backend = "cpu:gloo,cuda:nccl"
    address = Path(meeting_file).as_uri() if meeting_file else "env://"
    distributed.init_process_group(backend, address, _PATIENCE, size, rank)
    try:
        yield
    except RuntimeError as error:
        if not _LOST.search(str(error)):
            raise
        log.info("%s", error)
        raise LostProcessError(_STOPPED) from error
    finally:
        # The group's threads end with its last user. One left at exit can abort the process.
        if stopping := sys.exception():
            traceback.clear_frames(stopping.__traceback__)
        gc.collect()
        distributed.destroy_process_group()


def _exit_with_the_leader() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


@contextmanager
def following() -> Iterator[None]:
    if meeting_file := os.environ.get(_MEETING_FILE):
        threading.Thread(target=_exit_with_the_leader, daemon=True).start()
        # Slurm signals every process, and the leader decides what that means.
        signal.signal(signal.SIGTERM, lambda *_: None)
        print("ready", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with _group(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), meeting_file):
        yield


@contextmanager
def _followers(size: int) -> Iterator[str]:
    """Yields the file where they meet. The cores are divided among all."""
    threads = torch.get_num_threads()
    with ExitStack() as stack:
        meeting_file = f"{stack.enter_context(tempfile.TemporaryDirectory())}/meeting"
        # By default they would listen on the machine's network address.
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            if name not in os.environ:
                os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
                stack.callback(os.environ.pop, name)
        torch.set_num_threads(max(1, threads // size))
        stack.callback(torch.set_num_threads, threads)
        shared = {_MEETING_FILE: meeting_file, "WORLD_SIZE": str(size)}
        shared["OMP_NUM_THREADS"] = str(torch.get_num_threads())
        # They meet the user's mistakes too, which the leader alone should report.
        complaints = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        outputs = []
        for rank in map(str, range(1, size)):
            environment = {**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank}
            # In a session of its own, so that Ctrl-C reaches only the leader, who tells the rest.
            follower = subprocess.Popen(
                [sys.executable, "-P", "-m", "proxyless_cli"],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=complaints,
                start_new_session=True,
            )
            # The end of its input ends it.
            stack.callback(follower.communicate)
            outputs.append(follower.stdout)
        try:
            # The meeting would wait for a dead process, deaf to Ctrl-C.
            if not all(output and output.readline() for output in outputs):
                raise LostProcessError(_STOPPED)
            yield meeting_file
        except LostProcessError as error:
            complaints.seek(0)
            # PyTorch 2.9 announces each connection.
            lines = (line for line in complaints if not line.startswith("[Gloo] Rank"))
            raise UserError(f"{error} {''.join(lines)}".strip()) from error


@contextmanager
def leading(processes: int, launched: int) -> Iterator[None]:
    """`launched` counts the processes that torchrun started."""
    if launched > 1 and processes > 1:
        raise UserError("Under torchrun, give --nproc-per-node and not trainer.processes.")
    with ExitStack() as stack:
        meeting_file = stack.enter_context(_followers(processes)) if processes > 1 else None
        stack.enter_context(_group(0, max(processes, launched), meeting_file))
        yield
