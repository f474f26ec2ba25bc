"""Latency tables in the YAML format of the ProxylessNAS and Once-for-All repositories."""

import math
import re
from pathlib import Path
from typing import Any

from proxyless_cli.errors import UserError
from proxyless_cli.latency.profile import Entry, Profile
from proxyless_cli.latency.regression import Regression, held_out_error_pct
from proxyless_cli.ops.base import Block, Op, Shape
from proxyless_cli.ops.mobile import ConvBlock, MBConv, Residual, expanded, round_channels
from proxyless_cli.ops.primitives import Classifier, GlobalPool
from proxyless_cli.runtimes.runtime import Device
from proxyless_cli.storage import blaming, read_yaml

_KEY = re.compile(r"(\w+)-input:(\d+)x(\d+)x(\d+)-output:(?:(\d+)x\d+x)?(\d+)((?:-\w+:[\d.]+)*)")


def _read_block(key: str, with_hardswish: bool) -> Block:
    if not (match := _KEY.fullmatch(key.strip())):
        raise ValueError("expected a key like Conv-input:224x224x3-output:112x112x32")
    kind, height, width, inputs, out_height, outputs, rest = match.groups()
    shape, channels = Shape(int(inputs), int(height), int(width)), int(outputs)
    activation: Any = "hardswish" if with_hardswish else "relu6"
    op: Op
    if kind == "expanded_conv":
        op = _read_mbconv(shape, channels, dict(re.findall(r"-(\w+):([\d.]+)", rest)))
    elif kind == "Conv":
        op = ConvBlock(channels, 3, round(shape.height / max(1, int(out_height or 1))), activation)
    elif kind == "Conv_1":
        op = ConvBlock(channels, activation=activation)
    elif kind == "Conv_2":
        op = ConvBlock(channels, activation=activation, eps=None)
    elif kind == "AvgPool2D":
        op = GlobalPool()
    elif kind == "Logits":
        op = Classifier(channels)
    else:
        raise ValueError(f"the layer {kind} is not supported")
    return Block(op, shape)


def _read_mbconv(shape: Shape, channels: int, fields: dict[str, str]) -> Op:
    if missing := {"expand", "kernel", "stride", "idskip"} - set(fields):
        raise ValueError(f"the key lacks {min(missing)}")
    expand = float(fields["expand"])
    # The ProxylessNAS table gives a ratio. Once-for-All's give channels, and have an se field.
    counts_channels = "se" in fields or expand > 12
    middle = expanded(shape, expand / shape.channels if counts_channels else expand)
    squeezed = round_channels((middle or shape.channels) // 4) * int(fields.get("se", 0))
    activation: Any = {None: "relu6", "0": "relu"}.get(fields.get("hs"), "hardswish")
    op = MBConv(
        channels, middle, int(fields["kernel"]), int(fields["stride"]), activation, squeezed
    )
    return Residual(op) if int(fields["idskip"]) else op


def _read_table(path: Path) -> list[Entry]:
    document = read_yaml(path)
    if not isinstance(document, dict) or not document:
        raise UserError(f"{path} is not a latency table: expected blocks, each with a mean in ms.")
    with_hardswish = any("-hs:1" in str(key) for key in document)
    entries = []
    for key, record in document.items():
        with blaming(f"{path}: {key}"):
            if not isinstance(record, dict) or not isinstance(
                record.get("mean"), int | float | str
            ):
                raise ValueError("expected a mean in ms")
            if not 0 < (ms := float(record["mean"])) < math.inf:
                raise ValueError(f"a latency must be above zero, not {ms}")
            entries.append(Entry(*_read_block(str(key), with_hardswish), ms))
    return entries


def profile_from_tables(paths: list[Path], scored: bool = False) -> Profile:
    """With `scored`, also the error on each table left out or, given one, each block shape."""
    tables = {path: _read_table(path) for path in paths}
    entries = {entry.block: entry for table in tables.values() for entry in table}
    costs = {block: entry.ms for block, entry in entries.items()}
    errors = {}
    if scored:
        groups: dict[Block, object] = {
            block: path if len(paths) > 1 else (block.shape, block.op.output_shape(block.shape))
            for path, table in tables.items()
            for block in (entry.block for entry in table)
        }
        errors["heldout_block_error_pct"] = held_out_error_pct(costs, groups)
    device = Device(", ".join(path.stem for path in paths))
    regression = Regression.fit(costs).coefficients
    return Profile(device, regression, entries=tuple(entries.values()), errors=errors)
