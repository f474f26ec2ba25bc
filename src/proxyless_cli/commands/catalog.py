"""Which commands exist, and which keys each takes."""

from collections.abc import Iterator
from dataclasses import Field, fields
from importlib.resources import files
from typing import NamedTuple

from proxyless_cli.config import SCHEMAS, Settings

CONFIG_PACKAGE = "proxyless_cli.conf"


class Command(NamedTuple):
    summary: str
    example: str
    keys: str

    def takes(self, key: str) -> bool:
        return key in self.keys.split()


_MODEL = "model arch weights"
COMMANDS = {
    "profile": Command(
        "Measure the latency of a space's blocks on a device",
        "device=cpu",
        "out device space data table credit plugin",
    ),
    "search": Command(
        "Find an architecture for your images and hardware",
        "data=folder data.root=photos hardware=cpu budget_ms=0.5 out=runs/s",
        "out resume seed epochs warmup_epochs lambda2 budget_ms max_params max_macs plugin "
        "experiment data space hardware algorithm optimizer trainer",
    ),
    "retrain": Command(
        "Train an architecture, or each one of a sweep",
        "arch=runs/s out=runs/r",
        "out resume arch width weights start teacher seed epochs plugin "
        "experiment data hardware optimizer trainer",
    ),
    "evaluate": Command(
        "Report a model's accuracy, size and latency",
        "model=runs/r",
        f"out {_MODEL} width plugin data hardware trainer",
    ),
    "predict": Command(
        "Label new images",
        "model=runs/r images=new_photos",
        f"out {_MODEL} width images plugin data trainer",
    ),
    "export": Command(
        "Write a model for deployment, and check its outputs",
        "model=runs/r format=onnx out=runs/e",
        f"out {_MODEL} width format precision plugin data hardware",
    ),
    "report": Command(
        "Show runs and sweeps as a table and a web page",
        "run=runs/r out=runs/report",
        "out run compare plugin",
    ),
}

FLAGS = {
    "-m": "Sweep: run once for each of KEY=A,B,C",
    "--cfg job": "Print the settings, with their defaults, and stop",
    "--config-dir DIR": "Also look for options in DIR/GROUP/NAME.yaml",
}

_SCHEMA_OF_GROUP = {group: group for group in SCHEMAS} | {"device": "hardware"}
GROUPS = (*_SCHEMA_OF_GROUP, "experiment")


def schemas_of(group: str) -> list[type]:
    return list(SCHEMAS[_SCHEMA_OF_GROUP[group]].values())


def options_of(group: str) -> list[str]:
    folder = files(CONFIG_PACKAGE) / group
    names = (entry.name for entry in folder.iterdir()) if folder.is_dir() else ()
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def groups_of(command: str) -> dict[str, list[str]]:
    """The groups in which a command offers options, with those."""
    options = {group: options_of(group) for group in GROUPS if COMMANDS[command].takes(group)}
    return {group: names for group, names in options.items() if names}


def all_keys() -> Iterator[tuple[str, Field]]:
    """Every key that can be typed, with dots, once."""
    for item in fields(Settings):
        yield item.name, item
        if item.name in _SCHEMA_OF_GROUP:
            nested = {f.name: f for schema in schemas_of(item.name) for f in fields(schema)}
            yield from ((f"{item.name}.{name}", field) for name, field in nested.items())


def keys_of(command: str) -> dict[str, Field]:
    return {key: item for key, item in all_keys() if COMMANDS[command].takes(key.split(".")[0])}
