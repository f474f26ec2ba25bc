"""Opening what `arch=`, `weights=` and `model=` name."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from proxyless_cli.architecture.authors import AuthorsNetwork
from proxyless_cli.architecture.backbones import describe_backbone
from proxyless_cli.architecture.network import Architecture, parse_architecture
from proxyless_cli.architecture.published import PUBLISHED, published_network
from proxyless_cli.architecture.weights import (
    ModelCard,
    load_authors_weights,
    load_weights,
    read_card,
)
from proxyless_cli.commands.run import Run
from proxyless_cli.config import BACKBONES
from proxyless_cli.data.dataset import make_card
from proxyless_cli.errors import UserError, suggestion
from proxyless_cli.run_files import ARCHITECTURE, WEIGHTS, sweep_jobs
from proxyless_cli.storage import blaming, read_json


@dataclass(frozen=True)
class Blueprint:
    architecture: Architecture
    # Set for a built-in network.
    name: str | None = None
    width: float = 1.0
    # Set for a file in the authors' format.
    weight_names: list[str] | None = None
    # The folder that holds the architecture file, if that may be a run's.
    folder: Path | None = None

    def adapted(self, classes: int, resolution: int) -> Architecture:
        if self.name in PUBLISHED:
            return published_network(self.name, classes, resolution, self.width)
        with blaming("data.resolution"):
            return self.architecture.adapted(classes, resolution)


@dataclass(frozen=True)
class Model:
    architecture: Architecture
    network: nn.Module
    card: ModelCard
    # The authors' weights come without class names; the card then holds output positions.
    names_classes: bool = True


def read_blueprint(path: Path) -> Blueprint:
    document = read_json(path)
    if "format" in document or "name" not in document:
        return Blueprint(parse_architecture(document, path), folder=path.parent)
    network = AuthorsNetwork(document, path)
    return Blueprint(network.architecture, weight_names=network.weight_names)


def open_blueprint(run: Run) -> Blueprint:
    """Also inherits the settings of the run that the architecture belongs to."""
    settings = run.settings
    if settings.model and settings.arch:
        raise UserError("Give model=, or arch= with weights=, but not both.")
    if not (given := settings.model or settings.arch):
        wanted = (
            "arch=, such as a search's" if run.command == "retrain" else "model=, a retraining's"
        )
        raise UserError(f"`proxyless {run.command}` needs {wanted} folder.")
    if given in PUBLISHED and not settings.model:
        return Blueprint(published_network(given, width=settings.width), given, settings.width)
    if settings.width != 1:
        raise UserError(f"width= scales the built-in networks only: {', '.join(PUBLISHED)}.")
    if given in BACKBONES and not settings.model:
        return Blueprint(describe_backbone(given).architecture, given)
    path = Path(given)
    if not path.exists():
        built_in = (
            ""
            if settings.model
            else f" Nor is it built in. {suggestion(given, [*PUBLISHED, *BACKBONES])}"
        )
        raise UserError(f"There is no file or folder {given}.{built_in}")
    settings.arch = settings.arch and str(path.absolute())
    if path.is_dir() or settings.model:
        path = (path if path.is_dir() else path.parent) / ARCHITECTURE
        if jobs := sweep_jobs(path.parent):
            raise UserError(f"{path.parent} is a sweep. Name one of its jobs, such as {jobs[0]}.")
        if not path.is_file():
            raise UserError(
                f"{path.parent} has no {ARCHITECTURE}. Give the folder of a finished "
                + ("retraining." if settings.model else "search or retraining.")
            )
    if path.name == ARCHITECTURE:
        run.inherit_from(path.parent)
    return read_blueprint(path)


def read_model(blueprint: Blueprint, weights: Path) -> Model:
    card = read_card(weights)
    architecture = blueprint.adapted(len(card.classes), card.resolution)
    network = architecture.build().eval()
    load_weights(network, weights)
    return Model(architecture, network, card)


def open_model(run: Run, blueprint: Blueprint) -> Model:
    settings, architecture = run.settings, blueprint.architecture
    if not (given := settings.weights or settings.model):
        raise UserError(f"`proxyless {run.command}` needs model=, or weights= beside arch=.")
    path = Path(given, WEIGHTS) if Path(given).is_dir() else Path(given)
    if not path.is_file():
        retrain = f" Train it first: {run.hint('retrain', arch=path.parent)}" * bool(settings.model)
        raise UserError(f"There is no weights file {path}.{retrain}")
    if path.suffix == ".safetensors":
        return read_model(blueprint, path)
    if blueprint.weight_names is None:
        raise UserError(
            f"The authors' weights need their JSON file as arch=, to name {path}'s layers."
        )
    network = architecture.build().eval()
    load_authors_weights(network, blueprint.weight_names, path)
    positions, size = map(str, range(architecture.classes)), architecture.resolution
    card = make_card(replace(settings.data, augment="auto"), positions, size, size)
    return Model(architecture, network, card, names_classes=False)
