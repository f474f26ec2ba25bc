"""proxyless evaluate"""

from contextlib import suppress
from typing import Any

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.commands.accuracy import Exam, has_images
from proxyless_cli.commands.figures import accuracy_row, figure_rows, network_figures, open_target
from proxyless_cli.commands.models import Blueprint, Model, open_blueprint, open_model
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.commands.stored_settings import load_settings
from proxyless_cli.data.dataset import open_dataset
from proxyless_cli.data.images import Images
from proxyless_cli.data.sources import Source, open_source
from proxyless_cli.data.splits import Splits, make_splits
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import ARCHITECTURE, RESULT
from proxyless_cli.storage import read_json
from proxyless_cli.terminal import say, summarize
from proxyless_cli.training.compute import Compute


def _untrained(run: Run, blueprint: Blueprint) -> Architecture:
    config = run.settings.data
    given = blueprint.architecture
    if {"data", "data.root"} & run.told:
        card = open_dataset(config, given.resolution).card
        return blueprint.adapted(len(card.classes), card.resolution)
    resized = "data.resolution" in run.told and config.resolution
    return blueprint.adapted(given.classes, resized or given.resolution)


def _splits_of_a_copy(run: Run, source: Source) -> Splits | None:
    """As in training, if these are the model's own images at another path."""
    if not (run.parent and (run.parent / RESULT).is_file()):
        return None
    # A folder that is too small to split was not trained on.
    with suppress(UserError):
        splits = make_splits(source, load_settings(run.parent)[1].data)
        stored = read_json(run.parent / RESULT).get("test_split")
        if splits.test.fingerprint(portable=True) == stored:
            return splits
    return None


def _held_out(run: Run, source: Source) -> tuple[Images | None, Images]:
    """The run's own plain folder is split as it was in training. Any other is scored whole."""
    config = run.settings.data
    if "train" in source.splits or "data.root" not in run.told or run.same_root:
        return make_splits(source, config)[1:]
    if splits := _splits_of_a_copy(run, source):
        say(f"{config.root} has the model's own images, so those that it trained on are left out.")
        return splits[1:]
    say(f"Every image in {config.root} counts as a test image, even one that was trained on.")
    *others, test = (source.splits[n] for n in ("all", "val", "test") if n in source.splits)
    return others[0] if others else None, test


def _accuracy(run: Run, model: Model) -> dict[str, Any]:
    config, compute = run.settings.data, Compute(run.settings.trainer)
    source = open_source(config)
    val, test = _held_out(run, source)
    return Exam(model, source.classes, test, val, config.batch_size, compute).figures(model.network)


def execute(run: Run) -> None:
    settings = run.settings
    blueprint = open_blueprint(run)
    target = open_target(run)
    figures: dict[str, Any] = {"val_top1": None, "top1": None, "images": None}
    if settings.model or settings.weights:
        model = open_model(run, blueprint)
        architecture = model.architecture
        if has_images(run):
            figures |= _accuracy(run, model)
        else:
            say("No images to score; for accuracy, add data=folder data.root=FOLDER.")
    else:
        architecture = _untrained(run, blueprint)
    figures |= network_figures(architecture, target)
    architecture.save(run.folder / ARCHITECTURE)
    run.finish(figures)
    rows = {"Network": architecture.outline()}
    if figures["images"]:
        rows |= {"Accuracy": accuracy_row(figures), "Test images": f"{figures['images']:,}"}
    summarize("Evaluation finished", rows | figure_rows(figures) | {"Folder": shown(run.folder)})
