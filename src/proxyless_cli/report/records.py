"""Finding finished runs, and reading what they recorded."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from proxyless_cli import run_files
from proxyless_cli.architecture.network import Architecture, parse_architecture
from proxyless_cli.architecture.published import PUBLISHED
from proxyless_cli.config import BACKBONES
from proxyless_cli.errors import UserError
from proxyless_cli.latency.profile import Profile, load_profile
from proxyless_cli.storage import blaming, read_json, read_yaml, unstamp

_REPORTED = ("search", "retrain", "evaluate", "profile")
_DEEPEST = 4


@dataclass
class Record:
    folder: Path
    result: dict[str, Any]
    config: dict[str, Any]
    name: str = ""
    # The search that found this network, if it is not this run.
    search: "Record | None" = None

    @property
    def command(self) -> str:
        return self.result["command"]

    @cached_property
    def architecture(self) -> Architecture | None:
        path = self.folder / run_files.ARCHITECTURE
        return parse_architecture(read_json(path), path) if path.exists() else None

    @cached_property
    def profile(self) -> Profile | None:
        path = self.folder / run_files.PROFILE
        return load_profile(path) if path.exists() else None

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        path = self.folder / run_files.METRICS
        with blaming(path):
            return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []

    @property
    def weights(self) -> str:
        """Whose accuracy `val_top1` is."""
        if self.command != "search":
            return "retrained"
        return "trial" if self.result.get("pretrained") else "supernet"

    @property
    def latency(self) -> tuple[float, str] | None:
        """Milliseconds, and how they were had."""
        if self.result.get("measured_ms") is not None:
            return self.result["measured_ms"], "measured"
        if self.result.get("predicted_ms") is not None:
            return self.result["predicted_ms"], "estimated"
        return None

    @property
    def data(self) -> str:
        data = self.config.get("data") or {}
        name = (
            Path(data["root"] or "").name if data.get("name") == "folder" else data.get("name", "")
        )
        return name + (f" ({data['samples']:,} images)" if data.get("samples") else "")

    @property
    def is_baseline(self) -> bool:
        algorithm = (self.search or self).config.get("algorithm") or {}
        return (
            self.config.get("arch") in (*PUBLISHED, *BACKBONES) or algorithm.get("name") == "random"
        )

    @property
    def origin(self) -> str:
        config = (self.search or self).config
        if not config.get("algorithm"):
            width = config.get("width", 1)
            return Path(config.get("arch") or "").name + (f" x{width:g}" if width != 1 else "")
        limits = [key for key in ("budget_ms", "max_params", "max_macs") if config.get(key)]
        settings = (f"{key}={config[key]:.10g}" for key in limits or ["lambda2"])
        return f"{config['algorithm']['name']}, {', '.join(settings)}"


def _read(folder: Path) -> Record:
    path = folder / run_files.RESULT
    result = unstamp(read_json(path), "result", run_files.RESULT_VERSION, path)
    return Record(folder, result, read_yaml(folder / run_files.CONFIG))


def _is_run(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (run_files.RESULT, run_files.CONFIG))


def _run_folders(folder: Path, depth: int = 0) -> Iterator[Path]:
    if _is_run(folder):
        yield folder
    if depth < _DEEPEST:
        children = (child for child in folder.iterdir() if child.is_dir() and child.name[0] != ".")
        # Padding puts a sweep's job 10 after job 9.
        for child in sorted(children, key=lambda c: c.name.zfill(9 * c.name.isdecimal())):
            yield from _run_folders(child, depth + 1)


def _sources(record: Record) -> list[Path]:
    """Where its architecture lies now: in the same place beside it, or where it was."""
    if not (arch := record.config.get("arch")):
        return []
    source = Path(arch).parent if Path(arch).name == run_files.ARCHITECTURE else Path(arch)
    then = Path(record.config["out"])
    # A job's `out` is its sweep's folder or, once resumed, its own.
    places = [record.folder, record.folder.parent] if source.anchor == then.anchor else []
    beside = [now / os.path.relpath(source, then) for now in places]
    return [path.resolve() for path in (*beside, source)]


def read_records(roots: list[Path]) -> list[Record]:
    """Every run under `roots`, and the searches that their networks came from."""
    records: dict[Path, Record] = {}
    for root in roots:
        if not root.is_dir():
            raise UserError(f"There is no folder {root}.")
        found = (_read(folder.resolve()) for folder in _run_folders(root))
        if not (reported := {r.folder: r for r in found if r.command in _REPORTED}):
            raise UserError(f"{root} holds no finished run of {', '.join(_REPORTED)}.")
        records |= reported
    for record in list(records.values()):
        for source in filter(_is_run, _sources(record)):
            search = records.get(source) or _read(source)
            # The folder may since have been reused for another search.
            if search.command == "search" and search.architecture == record.architecture:
                record.search = records.setdefault(source, search)
                break
    common = Path(os.path.commonpath([folder.parent for folder in records]))
    for folder, record in records.items():
        record.name = str(folder.relative_to(common))
    return list(records.values())
