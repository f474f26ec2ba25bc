"""proxyless evaluate"""

from contextlib import suppress
from typing import Any

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.commands.accuracy import Exam, has_images
from proxyless_cli.commands.figures import accuracy_row, figure_rows, network_figures, open_target
from proxyless_cli.commands.models import Blueprint, Model, open_blueprint, open_model
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.data.dataset import open_dataset
from proxyless_cli.data.sources import Source, open_source
from proxyless_cli.data.splits import make_splits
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


def _is_copy_of_own(run: Run, source: Source) -> bool:
    # A folder that is too small to split was not trained on.
    with suppress(UserError):
        if run.parent and (run.parent / RESULT).is_file():
            test = make_splits(source, run.settings.data).test
            return read_json(run.parent / RESULT).get("test_split") == test.fingerprint(
                portable=True
            )
    return False


def _accuracy(run: Run, model: Model) -> dict[str, Any]:
    """The run's own plain folder is split as it was in training. Any other is scored whole."""
    config, compute = run.settings.data, Compute(run.settings.trainer)
    source = open_source(config)
    is_other = "train" not in source.splits and "data.root" in run.told and not run.same_root
    if is_other and not _is_copy_of_own(run, source):
        say(f"Every image in {config.root} counts as a test image, even one that was trained on.")
        *others, test = (source.splits[n] for n in ("all", "val", "test") if n in source.splits)
        val = others[0] if others else None
    else:
        _, val, test = make_splits(source, config)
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
