"""A run's config.yaml, and taking settings from it for a later command."""

from dataclasses import asdict, fields, replace
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from proxyless_cli.commands.catalog import (
    COMMANDS,
    CONFIG_PACKAGE,
    GROUPS,
    all_keys,
    schemas_of,
)
from proxyless_cli.config import HardwareConfig, Settings
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import CHECKPOINT, CONFIG, PROFILE
from proxyless_cli.storage import blaming, read_yaml, stamp, unstamp, write_text

VERSION = 1
_DEFAULT_OPTIONS = {"data": "digits", "hardware": "cpu", "optimizer": "sgd"}
# Whatever opens these decides whether they are paths.
_MAYBE_NAMES = ("arch", "teacher", "hardware.profile", "device.profile", "table")
# These run code or reach other machines, so they count only when typed, never from a stored file.
ONLY_TYPED = ("plugin", "hardware.host", "hardware.python", "hardware.benchmark", "hardware.serial")
_UNTYPED = Settings(hardware=HardwareConfig("none"))
# These change where a run computes or what it logs, not what it is.
FREE_ON_RESUME = (
    "resume",
    *ONLY_TYPED,
    "hardware.timeout_seconds",
    "trainer.accelerator",
    "trainer.checkpoint_seconds",
    "trainer.tensorboard",
)


def defining(overrides: list[str]) -> list[str]:
    """Those that say what a run is, and not where or how it is carried out."""
    pairs = ((item.partition("=")[0], item) for item in overrides)
    return [
        item for key, item in pairs if key not in ("out", *FREE_ON_RESUME) and "hydra" not in key
    ]


def get(settings: Any, key: str) -> Any:
    return reduce(lambda owner, name: getattr(owner, name, None), key.split("."), settings)


def put(settings: Any, key: str, value: Any) -> None:
    group, _, name = key.rpartition(".")
    setattr(get(settings, group) if group else settings, name, value)


def only_typed(settings: Settings) -> dict[str, str]:
    """Those of `ONLY_TYPED` that are set. What `profile` calls a device, others call hardware."""
    settings = replace(settings, hardware=settings.hardware or settings.device)
    values = {key: get(settings, key) for key in ONLY_TYPED}
    return {key: v for key, v in values.items() if v not in (None, get(_UNTYPED, key))}


def make_paths_absolute(settings: Settings) -> None:
    """So that a later command finds them from any folder."""
    for key, item in all_keys():
        if item.metadata["path"] and key not in _MAYBE_NAMES and (value := get(settings, key)):
            put(settings, key, str(Path(value).absolute()))


def save_settings(command: str, settings: Settings, folder: Path) -> None:
    own = {key: value for key, value in asdict(settings).items() if COMMANDS[command].takes(key)}
    document = stamp("config", VERSION) | {"command": command} | own
    write_text(folder / CONFIG, yaml.safe_dump(document, sort_keys=False, allow_unicode=True))


def _group(group: str, values: dict[str, Any]) -> Any:
    for schema in schemas_of(group):
        if set(values) <= {item.name for item in fields(schema)}:
            return TypeAdapter(schema).validate_python(values)
    raise ValueError(f"{group} has keys that this release does not know")


def load_settings(folder: Path) -> tuple[str, Settings]:
    path = folder / CONFIG
    stored = unstamp(read_yaml(path), "config", VERSION, path)
    with blaming(path):
        groups = {key: _group(key, stored.pop(key)) for key in GROUPS if stored.get(key)}
        plain = TypeAdapter(Settings).validate_python(stored)
    settings = replace(plain, **groups)
    for key in (key for key in ONLY_TYPED if get(settings, key)):
        put(settings, key, get(_UNTYPED, key))
    return stored.get("command", ""), settings


def _option(group: str, name: str) -> Any:
    values = yaml.safe_load((files(CONFIG_PACKAGE) / group / f"{name}.yaml").read_bytes())
    del values["defaults"]
    return _group(group, values)


def told_keys(settings: Settings, typed: set[str], options: dict[str, str]) -> set[str]:
    """What was typed, and what an experiment changed in the groups whose default may give way."""
    told = set(typed)
    for group, default in _DEFAULT_OPTIONS.items():
        if options.get(group, default) != default:
            told.add(group)
        elif get(settings, group) is not None:
            usual, now = asdict(_option(group, default)), asdict(get(settings, group))
            told |= {f"{group}.{name}" for name in usual if now[name] != usual[name]}
    return told


def _replace_default(settings: Settings, told: set[str], group: str, values: Any) -> None:
    if group not in told and get(settings, group) and values:
        changes = {key: get(settings, key) for key in told if key.startswith(f"{group}.")}
        setattr(settings, group, values)
        for key, value in changes.items():
            put(settings, key, value)
        values.__post_init__()


def _price_as_before(stored: Settings, folder: Path) -> None:
    """The run's copy of its profile stands in for a device or a file that may be gone."""
    hardware, kept = stored.hardware, folder.absolute() / PROFILE
    if hardware and kept.is_file() and (hardware.profile or hardware.name != "cpu"):
        hardware.profile = str(kept)


def inherit(settings: Settings, told: set[str], folder: Path) -> bool:
    """Take the data and hardware of the run in `folder`, except where told otherwise.

    Returns whether the given `data.root` is that run's own.
    """
    _, stored = load_settings(folder)
    _price_as_before(stored, folder)
    ours, theirs = (get(each, "data.root") for each in (settings, stored))
    for group in ("data", "hardware"):
        _replace_default(settings, told, group, get(stored, group))
    if is_own := bool(ours and theirs and Path(ours).resolve() == Path(theirs).resolve()):
        # Splits dealt anew would bring training images into the test split.
        for key in {"data.val_fraction", "data.split_seed"} - told:
            put(settings, key, get(stored, key))
    return is_own


def use_finetuning_defaults(settings: Settings, told: set[str], rate: float) -> None:
    """AdamW, because SGD is unstable on pruned pretrained blocks."""
    _replace_default(settings, told, "optimizer", _option("optimizer", "adamw"))
    settings.optimizer.lr = settings.optimizer.lr or rate * settings.optimizer.finetune_lr
    # The classifier alone starts from nothing.
    settings.optimizer.classifier_lr_factor = settings.optimizer.classifier_lr_factor or 10.0


def resumed_settings(command: str, settings: Settings, typed: set[str]) -> Settings:
    assert settings.resume is not None
    folder = Path(settings.resume)
    if not (folder / CONFIG).is_file():
        raise UserError(f"resume={folder} is not a run folder: it has no {CONFIG}.")
    stored_command, stored = load_settings(folder)
    if stored_command == command and not (folder / CHECKPOINT).is_file():
        raise UserError(f"{folder} has no checkpoint to resume. Type its command again.")
    if stored_command != command:
        raise UserError(f"{folder} is a run of `proxyless {stored_command}`, not of {command}.")
    stored.out = settings.resume
    _price_as_before(stored, folder)
    changed = []
    for key in sorted(key for key in {*typed, *ONLY_TYPED} if not key.startswith("hydra")):
        compared = f"{key}.name" if key in GROUPS and get(stored, f"{key}.name") else key
        if key in FREE_ON_RESUME:
            put(stored, key, get(settings, key))
        elif get(stored, compared) != get(settings, compared):
            changed.append(key)
    if changed:
        raise UserError(
            f"A run resumes with its own settings, and these differ: {', '.join(changed)}. "
            f"Type only resume={folder}, or start a new run."
        )
    return stored
