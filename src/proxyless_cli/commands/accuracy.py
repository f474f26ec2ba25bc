"""A trained model's accuracy on the data that a command was given, or inherited."""

from dataclasses import replace
from typing import Any

import numpy as np

from proxyless_cli.commands.models import Model
from proxyless_cli.commands.run import Run
from proxyless_cli.data.dataset import held_out_batches, inference_view
from proxyless_cli.data.images import Images
from proxyless_cli.data.pixels import open_all
from proxyless_cli.data.sources import Source, open_source
from proxyless_cli.data.splits import make_splits
from proxyless_cli.errors import UserError
from proxyless_cli.terminal import say
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.scoring import score


def has_images(run: Run) -> bool:
    return run.inherited or bool({"data", "data.root"} & run.told)


def _held_out(run: Run, source: Source, whole_folder: bool) -> dict[str, Images]:
    """By the key of the result. The run's own plain folder is split as it was in training."""
    config: Any = run.settings.data
    if whole_folder and "train" not in source.splits and "data.root" in run.told:
        say(f"Every image in {config.root} counts as a test image, even one that was trained on.")
        *val, test = (
            source.splits[name] for name in ("all", "val", "test") if name in source.splits
        )
        return {"top1": test} | ({"val_top1": val[0]} if val else {})
    splits = make_splits(source, config)
    return {"top1": splits.test, "val_top1": splits.val}


def _output_positions(model: Model, classes: list[str]) -> np.ndarray:
    positions = {name: position for position, name in enumerate(model.card.classes)}
    if not (unknown := [name for name in classes if name not in positions]):
        return np.array([positions[name] for name in classes])
    if model.names_classes:
        raise UserError(f"The model was not trained on these classes: {', '.join(unknown[:20])}.")
    if len(classes) != len(positions):
        raise UserError(
            f"These weights carry no class names, so the data needs all {len(positions)} classes "
            f"in order, or folders named by output position. It has {len(classes)}."
        )
    return np.arange(len(classes))


def accuracy(run: Run, model: Model, compute: Compute, whole_folder: bool = True) -> dict[str, Any]:
    settings: Any = run.settings
    source = open_source(settings.data)
    positions = _output_positions(model, source.classes)
    held_out = _held_out(run, source, whole_folder)
    opened = open_all([(images, inference_view(model.card)) for images in held_out.values()])
    network, scores = compute.prepare(model.network), {}
    for (key, images), pixels in zip(held_out.items(), opened, strict=True):
        images = replace(images, labels=positions[images.labels])
        batches = held_out_batches(
            pixels, images, model.card, settings.data.batch_size, compute.device
        )
        scores[key] = score(network, batches, compute)
    return {key: result.top1 for key, result in scores.items()} | {
        "images": len(held_out["top1"]),
        "classes": model.card.classes,
        "confusion": scores["top1"].confusion(),
    }
