"""The checkpoint file."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from proxyless_cli.architecture.weights import load_tensors
from proxyless_cli.errors import UserError
from proxyless_cli.storage import replacing, stamp, unstamp

VERSION = 1


def is_finite(state: Any) -> bool:
    if isinstance(state, dict):
        return all(map(is_finite, state.values()))
    return not isinstance(state, torch.Tensor) or bool(state.sum().isfinite())


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as aside, aside.open("wb") as file:
        try:
            torch.save(stamp("checkpoint", VERSION) | state, file)
        except RuntimeError as error:
            # torch.save hides a failed write behind an error of its own.
            raise error.__context__ or error from None


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            # PyTorch writes checksums but does not read them.
            intact = archive.testzip() is None
    except zipfile.BadZipFile:
        intact = False
    if not intact:
        raise UserError(f"{path} is damaged. Restore it from a copy, or start a new run.")
    return unstamp(load_tensors(path), "checkpoint", VERSION, path)
