"""A Linux board, reached with the `ssh` program. It needs Python, NumPy and the runtime."""

import json
import re
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import which
from typing import Any

from proxyless_cli.config import HardwareConfig
from proxyless_cli.errors import UserError
from proxyless_cli.runtimes import timer
from proxyless_cli.runtimes.runtime import DisconnectedError, Runtime

# ssh's own exit status, as opposed to the remote command's.
_SSH_FAILED = 255
_CLOSING_SECONDS = 10


class Board(Runtime):
    def __init__(self, config: HardwareConfig) -> None:
        super().__init__(config)
        if not which("ssh"):
            raise UserError("A board is reached with the ssh program, which is not on PATH.")
        with self.session():
            self.device = self._device(**self._about)

    @contextmanager
    def session(self) -> Iterator[None]:
        config = self.config
        # Quoting hides a tilde from the shell, but ssh starts in the home folder.
        python = re.sub("^~/", "./", config.python)
        remote = shlex.join([python, "-c", Path(timer.__file__).read_text("utf-8")])
        # Batch mode, because a password prompt would come again at each session and reconnection.
        options = ["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15"]
        command = ["ssh", *options, "--", str(config.host), remote]
        self._sent: set[Path] = set()
        with tempfile.TemporaryFile("w+", errors="replace") as self._complaints:
            pipe = subprocess.PIPE
            self._ssh: Any = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self._complaints
            )
            try:
                keys = ("runtime", "threads", "batch", "cores")
                self._about = self._ask({key: getattr(config, key) for key in keys})
                yield
            finally:
                # The end of its input makes the board delete the models.
                with suppress(subprocess.TimeoutExpired):
                    self._ssh.communicate(timeout=_CLOSING_SECONDS)
                self._ssh.kill()

    def _ask(self, request: dict[str, Any], payload: bytes = b"") -> Any:
        watchdog = threading.Timer(self.config.timeout_seconds, self._ssh.kill)
        watchdog.start()
        try:
            with suppress(BrokenPipeError):
                self._ssh.stdin.write(json.dumps(request).encode() + b"\n" + payload)
                self._ssh.stdin.flush()
            for line in self._ssh.stdout:
                if line.startswith(timer.REPLY.encode()):
                    return json.loads(line[len(timer.REPLY) :])
            status = self._ssh.wait()
            raise self._failure(status, timed_out=status < 0 and watchdog.finished.wait(0.1))
        finally:
            watchdog.cancel()

    def _failure(self, status: int, timed_out: bool) -> UserError:
        config = self.config
        self._complaints.seek(0)
        *_, reason = ["no message", *self._complaints.read().strip().splitlines()]
        if timed_out:
            return DisconnectedError(
                f"{config.host} gave no answer within timeout_seconds={config.timeout_seconds:g}."
            )
        if status == _SSH_FAILED or status < 0:
            return DisconnectedError(
                f"ssh could not reach {config.host}: {reason} "
                f"Check that `ssh {config.host} true` works without a password."
            )
        return UserError(
            f"Timing failed on {config.host}: {reason}. There, `{config.python}` needs NumPy "
            f"and {timer.PACKAGES[config.runtime][1]}; the `python` key names another interpreter."
        )

    def time(self, path: Path, seconds: float) -> float:
        model = b"" if path in self._sent else path.read_bytes()
        self._sent.add(path)
        return self._ask({"name": path.name, "bytes": len(model), "seconds": seconds}, model)
