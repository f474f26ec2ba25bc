"""From what the user typed to what Hydra's grammar accepts."""

import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from proxyless_cli.commands.catalog import COMMANDS, GROUPS, keys_of
from proxyless_cli.errors import UserError, suggestion
from proxyless_cli.run_files import RESULT, SWEEP, sweep_jobs

_SWEEP_FLAGS = {"-m", "--multirun"}
_FLAGS_WITH_VALUE = {"--cfg", "-c", "--package", "-p", "--config-dir", "-cd", "--info", "-i"}
_BARE_FLAGS = {"--resolve", "--run", "-r", *_SWEEP_FLAGS}


def _quoted(text: str) -> str:
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(literal, Quote.single).with_quotes()


def _check_key(command: str, key: str) -> None:
    known = {*keys_of(command), *filter(COMMANDS[command].takes, GROUPS)}
    if key in known or re.match(r"hydra[./]", key):
        return
    message = f"`proxyless {command}` has no key '{key}'."
    # A key typed without its group, such as lr for optimizer.lr.
    if grouped := sorted(name for name in known if name.endswith(f".{key}")):
        raise UserError(f"{message} Did you mean {' or '.join(map(repr, grouped))}?")
    if (command, key) in (("profile", "hardware"), ("search", "device")):
        raise UserError(f"{message} Use '{'device' if key == 'hardware' else 'hardware'}'.")
    if users := [name for name in COMMANDS if key in keys_of(name)]:
        raise UserError(f"{message} It belongs to: {', '.join(users)}.")
    raise UserError(f"{message} {suggestion(key, known)}")


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides: list[str] = []
    flags: list[str] = []
    previous = ""
    for argument in arguments:
        if previous in _FLAGS_WITH_VALUE:
            flags.append(argument)
        elif argument.startswith("-"):
            if (flag := argument.split("=")[0]) not in _FLAGS_WITH_VALUE | _BARE_FLAGS:
                raise UserError(f"There is no flag {flag}. Settings are typed as KEY=VALUE.")
            flags.append(argument)
        elif "=" in argument:
            overrides.append(argument)
        else:
            raise UserError(f"'{argument}' is not a setting. Settings are typed as KEY=VALUE.")
        previous = argument
    return overrides, flags


def _paths(key: str, value: str, sweeping: bool) -> list[str]:
    """In a sweep, commas separate values, unless the whole text is a path that exists."""
    if not value:
        raise UserError(f"{key}= needs a value.")
    if value.startswith("~/") and not key.endswith(".python"):
        value = str(Path(value).expanduser())
    if key == "arch" and (jobs := sweep_jobs(Path(value))):
        return [str(job) for job in jobs]
    whole = not sweeping or key == "out" or Path(value).exists()
    return [value] if whole else value.split(",")


def _check_out(out: Path, sweeping: bool) -> None:
    """Hydra writes into a sweep's folder before any job can object."""
    if out.is_file():
        raise UserError(f"out={out} is a file. Name a folder.")
    if (out / SWEEP).exists() and any(out.glob(f"*/{RESULT}")):
        raise UserError(f"{out} holds a sweep, which is never overwritten. Choose another out=.")
    if sweeping and (out / RESULT).exists():
        raise UserError(f"{out} holds a finished run. Choose another out=.")


def hydra_arguments(command: str, arguments: list[str]) -> list[str]:
    typed, flags = _split(arguments)
    sweeping = bool(_SWEEP_FLAGS & set(flags))
    keys, overrides, paths = keys_of(command), [], {}
    for override in typed:
        # Hydra's + would add an unknown key in silence; known keys never need it.
        key, _, value = override.lstrip("+").partition("=")
        _check_key(command, key)
        if key in keys and keys[key].metadata["text"] and value != "null":
            paths[key] = _paths(key, value, sweeping)
            value = ",".join(map(_quoted, paths[key]))
        overrides.append(override if key.startswith("hydra") else f"{key}={value}")
    if not sweeping and len(paths.get("arch", [])) > 1:
        sweeping, flags = True, [*flags, "--multirun"]
    if "out" in paths and "resume" not in paths:
        _check_out(Path(paths["out"][0]), sweeping)
    # Python 3.11's argparse loses overrides that follow a flag.
    return overrides + flags
