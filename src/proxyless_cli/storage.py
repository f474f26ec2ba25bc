"""Reading and writing the files that outlive a run."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import pydantic
import yaml

from proxyless_cli.errors import UserError

MAX_DOCUMENT_BYTES = 64 * 2**20


def cache_folder(name: str) -> Path:
    root = Path(os.environ.get("PROXYLESS_CACHE") or platformdirs.user_cache_dir("proxyless"))
    root.mkdir(parents=True, exist_ok=True)
    # The cache holds copies of the user's images.
    (root / name).mkdir(mode=0o700, exist_ok=True)
    return root / name


def fingerprint(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. `path` changes only if that ends well, and then all at once."""
    aside = path.with_name(f".{path.name}.partial")
    try:
        yield aside
        with aside.open("rb+") as file:
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as aside:
        aside.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_document(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
    return path.read_bytes()


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_document(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold a JSON object, not a {type(document).__name__}.")
    return document


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_document(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error


def stamp(kind: str, version: int) -> dict[str, Any]:
    return {"format": f"proxyless-{kind}", "version": version}


def unstamp(document: Any, kind: str, version: int, path: Path) -> dict[str, Any]:
    """The rest of a document, once its format and version prove to be these."""
    if not isinstance(document, dict) or document.get("format") != f"proxyless-{kind}":
        raise UserError(f'{path} is not a proxyless {kind}: it lacks "format": "proxyless-{kind}".')
    if str(document.get("version")) != str(version):
        raise UserError(
            f"{path} has format version {document.get('version')!r}, and this release reads "
            f"version {version}. Upgrade proxyless."
        )
    return {key: value for key, value in document.items() if key not in ("format", "version")}


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Reports a failed validation as a fault in `source`, a file or a setting."""
    try:
        yield
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"])
        problem = first["msg"].removeprefix("Value error, ")
        raise UserError(f"{source}: {where + ': ' if where else ''}{problem}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source}: {error}") from error
