"""From what the user typed to what Hydra's grammar accepts."""

import re
import shlex
from difflib import get_close_matches
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from proxyless_cli.commands.catalog import COMMANDS, GROUPS, groups_of, keys_of
from proxyless_cli.commands.stored_settings import defining
from proxyless_cli.errors import UserError, suggestion
from proxyless_cli.run_files import CHECKPOINT, RESULT, SWEEP, sweep_jobs
from proxyless_cli.storage import read_yaml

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


def _instead_of(flag: str, command: str) -> str:
    meant = {f"--{key.replace('_', '-')}": f"{key}=VALUE" for key in keys_of(command)}
    meant |= {name: name for name in (*_FLAGS_WITH_VALUE, *_BARE_FLAGS, "--help")}
    near = get_close_matches(flag, meant, n=1, cutoff=0.7)
    return "Settings are typed as KEY=VALUE." + (f" Did you mean {meant[near[0]]}?" if near else "")


def _split(command: str, arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides: list[str] = []
    flags: list[str] = []
    previous = ""
    for argument in arguments:
        if previous in _FLAGS_WITH_VALUE:
            flags.append(argument)
        elif argument.startswith("-"):
            if (flag := argument.split("=")[0]) not in _FLAGS_WITH_VALUE | _BARE_FLAGS:
                raise UserError(f"There is no flag {flag}. {_instead_of(flag, command)}")
            flags.append(argument)
        elif "=" in argument:
            overrides.append(argument)
        else:
            raise UserError(f"'{argument}' is not a setting. Settings are typed as KEY=VALUE.")
        previous = argument
    return overrides, flags


def _texts(key: str, value: str, is_path: bool, sweeping: bool) -> list[str]:
    """In a sweep, commas separate values, unless the whole text is a path that exists."""
    if not value:
        raise UserError(f"{key}= needs a value.")
    if is_path and value.startswith("~/"):
        value = str(Path(value).expanduser())
    if key == "arch" and (jobs := sweep_jobs(Path(value))):
        return [str(job) for job in jobs]
    whole = not sweeping or key == "out" or Path(value).exists()
    return [value] if whole else value.split(",")


def _check_out(out: Path, sweeping: bool, command: str, overrides: list[str]) -> None:
    """Hydra writes into a sweep's folder before any job can object."""
    if out.is_file():
        raise UserError(f"out={out} is a file. Name a folder.")
    if (out / SWEEP).exists() and any([*out.glob(f"*/{RESULT}"), *out.glob(f"*/{CHECKPOINT}")]):
        stored = read_yaml(out / SWEEP)["hydra"]
        before = stored["job"]["config_name"], defining(stored["overrides"]["task"])
        if not sweeping or before != (command, defining(overrides)):
            raise UserError(
                f"{out} holds a sweep, which is never overwritten. Choose another out=, "
                f"or continue it: proxyless {before[0]} -m {shlex.join([*before[1], f'out={out}'])}"
            )
    if sweeping and (out / RESULT).exists():
        raise UserError(f"{out} holds a finished run. Choose another out=.")


def hydra_arguments(command: str, arguments: list[str]) -> list[str]:
    typed, flags = _split(command, arguments)
    sweeping = bool(_SWEEP_FLAGS & set(flags))
    keys, groups = keys_of(command), groups_of(command)
    overrides, paths = [], {}
    for override in typed:
        # Hydra's + would add an unknown key in silence; known keys never need it.
        key, _, value = override.lstrip("+").partition("=")
        _check_key(command, key)
        if key in groups and not re.match(r"(?!null$)[\w'\"]", value):
            raise UserError(f"There is no {key}={value}. {suggestion(value, groups[key])}")
        if key in keys and keys[key].metadata["text"] and value != "null":
            paths[key] = _texts(key, value, keys[key].metadata["path"], sweeping)
            value = ",".join(map(_quoted, paths[key]))
        overrides.append(override if key.startswith("hydra") else f"{key}={value}")
    if not sweeping and len(paths.get("arch", [])) > 1:
        sweeping, flags = True, [*flags, "--multirun"]
    if "out" in paths and "resume" not in paths:
        _check_out(Path(paths["out"][0]), sweeping, command, overrides)
    # Python 3.11's argparse loses overrides that follow a flag.
    return overrides + flags
