"""The entry point: picks a command, hands the rest to Hydra, and prints users' errors."""

import contextlib
import errno
import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from proxyless_cli.commands.arguments import hydra_arguments
from proxyless_cli.commands.catalog import COMMANDS, CONFIG_PACKAGE
from proxyless_cli.commands.completion import completion_script, completions
from proxyless_cli.commands.explanations import explain
from proxyless_cli.commands.help import command_help, overview
from proxyless_cli.commands.job import JobRefused, follow, launched_processes, run_job
from proxyless_cli.config import SCHEMAS, Settings
from proxyless_cli.errors import UserError, suggestion
from proxyless_cli.terminal import printable

_INTERRUPTED = 130


def register_schemas(out: str) -> None:
    store = ConfigStore.instance()
    store.store("base_settings", Settings(out=out))
    for group, schemas in SCHEMAS.items():
        for name, schema in schemas.items():
            store.store(f"base_{name}", schema, group=group)


def _launch(command: str, arguments: list[str]) -> None:
    if command not in COMMANDS:
        raise UserError(f"There is no command '{command}'. {suggestion(command, COMMANDS)}")
    if {"-h", "--help"} & set(arguments):
        print(command_help(command))
        return
    out = Path("outputs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{command}_{secrets.token_hex(2)}")
    register_schemas(str(out))
    typed, sys.argv = sys.argv, [f"proxyless {command}", *hydra_arguments(command, arguments)]
    # Makes Hydra raise errors, and leave printing them to us.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(f"pkg://{CONFIG_PACKAGE}", command, version_base="1.3")(run_job)()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        raise UserError(explain(error)) from error
    except OSError as error:
        advice = " Free some space; the last checkpoint is kept." * (error.errno == errno.ENOSPC)
        raise UserError(f"{error}.{advice}") from error
    finally:
        sys.argv = typed
        # Hydra makes this folder even for a run that is refused, or resumed elsewhere.
        with contextlib.suppress(OSError):
            out.rmdir()


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """So that a stopped run cleans up after itself, and says how to continue."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@_sigterm_as_ctrl_c()
def main(arguments: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if launched_processes() > 1 and int(os.environ.get("RANK", 0)):
            return follow()
        if command in ("-h", "--help", "help"):
            print(overview())
        elif command == "completion":
            print(completion_script(" ".join(rest)))
        elif command == "--complete":
            print(*completions(" ".join(rest)), sep="\n")
        elif command == "--version":
            print(version("proxyless-cli"))
        else:
            _launch(command, rest)
    except (UserError, JobRefused) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
