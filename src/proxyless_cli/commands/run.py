"""One run of one command: its settings, and a folder that nothing else writes to."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from proxyless_cli import run_files
from proxyless_cli.commands.catalog import keys_of
from proxyless_cli.commands.stored_settings import inherit, only_typed, save_settings
from proxyless_cli.config import Settings
from proxyless_cli.errors import UserError
from proxyless_cli.storage import stamp, write_json
from proxyless_cli.terminal import log

_LOCK = ".proxyless.lock"


def shown(path: Path) -> str:
    """Relative to the working folder, if it lies inside."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


@dataclass
class Run:
    command: str
    settings: Settings
    # The keys and groups that the user set, as opposed to defaults.
    told: set[str]
    folder: Path
    # The folder of the sweep that this run is a job of.
    sweep: Path | None = None
    # The folder of the run whose settings this one inherited.
    parent: Path | None = None
    # Whether the typed `data.root` is the one that the parent had.
    same_root: bool = False

    def inherit_from(self, folder: Path) -> None:
        if (folder / run_files.CONFIG).is_file() and (folder / run_files.LOG).is_file():
            self.same_root = inherit(self.settings, self.told, folder)
            self.parent = folder

    def save_settings(self) -> None:
        save_settings(self.command, self.settings, self.folder)

    def finish(self, result: dict[str, Any]) -> None:
        self.save_settings()
        header = stamp("result", run_files.RESULT_VERSION) | {"command": self.command}
        write_json(self.folder / run_files.RESULT, header | result)

    def hint(self, command: str, **values: Path | str) -> str:
        """A command line to paste into a shell."""
        values |= {k: v for k, v in only_typed(self.settings).items() if k in keys_of(command)}
        texts = {key: shown(v) if isinstance(v, Path) else v for key, v in values.items()}
        return shlex.join(["proxyless", command, *(f"{key}={text}" for key, text in texts.items())])

    def _refuse_if_taken(self) -> None:
        present = [name for name in run_files.ALL if (self.folder / name).exists()]
        folder = shown(self.folder)
        if run_files.RESULT in present:
            fix = "There is nothing to resume." if self.settings.resume else "Choose another out=."
            raise UserError(f"{folder} holds a finished run, which is never overwritten. {fix}")
        if self.settings.resume:
            return
        if run_files.CHECKPOINT in present:
            raise UserError(
                f"{folder} holds an unfinished run. Choose another out=, or continue it: "
                + self.hint(self.command, resume=self.folder)
            )
        # The lock file stays behind, and marks what a failed attempt left as ours to replace.
        if present and not (self.folder / _LOCK).exists():
            raise UserError(f"{folder} already has a {present[0]}. Choose another out=.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        lock = FileLock(self.folder / _LOCK, timeout=0)
        if not (self.folder / _LOCK).exists():
            self._refuse_if_taken()
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another run is writing to {shown(self.folder)}.") from None
        handler = logging.FileHandler(self.folder / run_files.LOG, encoding="utf-8", delay=True)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        refused = False
        try:
            self._refuse_if_taken()
            log.addHandler(handler)
            log.info("proxyless %s", self.command)
            yield
        except Exception as error:
            log.info("Stopped: %s", error)
            refused = isinstance(error, UserError)
            raise
        finally:
            log.removeHandler(handler)
            handler.close()
            # The terminal has shown all that such a log holds.
            if refused and {path.name for path in self.folder.iterdir()} == {_LOCK, run_files.LOG}:
                (self.folder / run_files.LOG).unlink()
                # Windows keeps a file that is open.
                with suppress(PermissionError):
                    (self.folder / _LOCK).unlink()
            lock.release()
