"""Hydra's and OmegaConf's errors, in the words of this program's keys."""

import re

from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ValidationError

from proxyless_cli.commands.catalog import all_keys
from proxyless_cli.errors import suggestion

_KINDS = {"float": "a number", "int": "a whole number", "bool": "true or false"}
# Such as the advice to add an unknown key with a +.
_NOISE = re.compile(r"To append|See https|\s*(reference|object)_type|\s*$")


def _wanted(key: str) -> str | None:
    item = dict(all_keys()).get(key)
    words = re.findall(r"\w+", str(item.type)) if item else []
    kind = next((_KINDS[word] for word in words if word in _KINDS), None)
    if "list" in words:
        return f"a list in brackets, such as [3,5], each entry {kind}" if kind else None
    return kind


def explain(error: BaseException) -> str:
    cause = error.__cause__
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        known = [name for name in error.options if not name.startswith("base_")]
        own = " For an option of your own, add --config-dir FOLDER."
        return f"There is no {group}={option}. {suggestion(option, known)}{own}"
    if isinstance(error, OverrideParseException):
        return f"{error.override} cannot be read. Check its brackets, quotes and commas."
    if several := re.search(r"Ambiguous value for argument '(.*)'", str(error)):
        return f"{several[1]} has several values. To sweep over them, add -m."
    typed = re.match(r"Error merging override (.*?)=(.*)", str(error))
    if typed and isinstance(cause, ValidationError) and (wanted := _wanted(typed[1])):
        return f"{typed[1]} takes {wanted}, not '{typed[2]}'."
    absent = re.match(r"Could not override '((\w+)\.\w+)'", str(error))
    if absent and isinstance(cause, ConfigAttributeError):
        key, group = absent.groups()
        return f"The chosen {group} has no key {key}. It belongs to another {group}=."
    lines = f"{error}\n{cause or ''}".splitlines()
    return "\n".join(dict.fromkeys(line for line in lines if not _NOISE.match(line)))
