"""Weights files: ours, which also say how to prepare an image, and the authors'."""

import json
import pickle
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from proxyless_cli.errors import UserError
from proxyless_cli.storage import blaming, replacing, stamp, unstamp

VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    """What a program needs besides the network. `export` writes it as model.json."""

    classes: tuple[str, ...]
    resolution: int
    crop_pct: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def document(self) -> dict[str, Any]:
        return stamp("model", VERSION) | asdict(self)


def save_tensors(network: nn.Module, document: dict[str, Any], path: Path) -> None:
    state = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with replacing(path) as aside:
        aside.write_bytes(safetensors.torch.save(state, {"proxyless": json.dumps(document)}))


def read_metadata(path: Path, kind: str) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = (file.metadata() or {}).get("proxyless", "null")
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    with blaming(path):
        return unstamp(json.loads(metadata), kind, VERSION, path)


def save_weights(network: nn.Module, card: ModelCard, path: Path) -> None:
    save_tensors(network, card.document(), path)


def read_card(path: Path) -> ModelCard:
    with blaming(path):
        return TypeAdapter(ModelCard).validate_python(read_metadata(path, "model"))


def load_weights(network: nn.Module, path: Path) -> None:
    names = {name: name for name in network.state_dict()}
    _load_named(network, safetensors.torch.load_file(path), names, path)


@torch.no_grad()
def copy_weights(network: nn.Module, sources: Iterable[nn.Module]) -> None:
    """From the same layers in the same order, however they are named and nested."""

    def stateful(modules: Iterable[nn.Module]) -> list[nn.Module]:
        return [m for m in modules if m._parameters or m._buffers or "weight" in vars(m)]

    for ours, theirs in zip(stateful(network.modules()), stateful(sources), strict=True):
        for name, tensor in (
            *ours.named_parameters(recurse=False),
            *ours.named_buffers(recurse=False),
        ):
            tensor.copy_(getattr(theirs, name))


def load_tensors(path: Path) -> Any:
    """A file from `torch.save`, read without running any code in it."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        OSError,
        LookupError,
        ValueError,
    ) as error:
        raise UserError(
            f"{path} is damaged, compressed, or holds Python objects besides tensors, "
            "which are never loaded."
        ) from error


def load_authors_weights(network: nn.Module, weight_names: list[str], path: Path) -> None:
    saved = load_tensors(path)
    saved = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(saved, dict):
        raise UserError(f"{path} holds no state_dict.")
    state = {_usual_name(str(name)): tensor for name, tensor in saved.items()}
    ours = [name for name, module in network.named_modules() if module._parameters]
    theirs = dict(zip(ours, weight_names, strict=True))
    sources = {}
    for name in network.state_dict():
        module, _, tensor = name.rpartition(".")
        sources[name] = f"{theirs[module]}.{tensor}"
    _load_named(network, state, sources, path)


def _usual_name(name: str) -> str:
    """Undo DataParallel's prefix, and Once-for-All's shorter name for a block's body."""
    name = name.removeprefix("module.")
    return re.sub(r"^(blocks\.\d+)\.conv\.", r"\1.mobile_inverted_conv.", name)


def _load_named(
    network: nn.Module, state: dict[str, Tensor], sources: dict[str, str], path: Path
) -> None:
    mismatch = f"{path} does not fit this architecture"
    # The counter is absent from old files, and no layer here reads it.
    unused = {name for name in state if not name.endswith("num_batches_tracked")}
    for name, target in network.state_dict().items():
        source = sources[name]
        if source.endswith("num_batches_tracked"):
            continue
        if not isinstance(state.get(source), Tensor):
            raise UserError(f"{mismatch}: it lacks {source}.")
        if state[source].shape != target.shape:
            found, wanted = list(state[source].shape), list(target.shape)
            raise UserError(f"{mismatch}: {source} has shape {found}, not {wanted}.")
        target.copy_(state[source])
        unused.discard(source)
    if unused:
        raise UserError(f"{mismatch}, which has no place for {min(unused)}.")
