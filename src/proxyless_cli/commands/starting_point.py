"""The weights that a retraining starts from, and the teacher that it learns from."""

import shutil
from pathlib import Path

from torch import nn

from proxyless_cli import team
from proxyless_cli.architecture.backbones import (
    describe_backbone,
    load_layers,
    save_layers,
    trained_backbone,
)
from proxyless_cli.architecture.weights import ModelCard
from proxyless_cli.commands.models import Blueprint, open_model, read_blueprint, read_model
from proxyless_cli.commands.run import Run
from proxyless_cli.config import BACKBONES
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import ARCHITECTURE, INHERITED, RESULT, TEACHER, WEIGHTS
from proxyless_cli.spaces.pretrained import PRUNED_RATE
from proxyless_cli.storage import read_json
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.distillation import FeatureTeacher, OutputTeacher, Teacher

_BACKBONE = "backbone"
# Their filters are about five times as long as the other backbones'.
_RATES = {"mobilenetv2_100": 2, "mobilenetv3_large_100": 2}


def _is_pretrained_search(folder: Path) -> bool:
    return (folder / RESULT).is_file() and bool(read_json(folder / RESULT).get("pretrained"))


def _is_pruned(run: Run, blueprint: Blueprint) -> bool:
    """Whether inherited weights would be those that a search cut from a backbone."""
    folder = blueprint.folder
    return not run.settings.weights and folder is not None and _is_pretrained_search(folder)


def finetuning_rate(run: Run, blueprint: Blueprint) -> float:
    """Times `optimizer.finetune_lr`."""
    return PRUNED_RATE if _is_pruned(run, blueprint) else _RATES.get(blueprint.name or "", 1)


def _inherited(run: Run, blueprint: Blueprint) -> tuple[nn.Module, tuple[str, ...]] | None:
    """A trained network, and its classes."""
    settings, folder = run.settings, blueprint.folder
    if settings.start == "scratch":
        return None
    if blueprint.name in BACKBONES:
        return trained_backbone(blueprint.name, settings.weights), ()
    if settings.weights:
        model = open_model(run, blueprint)
        return model.network, model.card.classes
    if folder and (folder / INHERITED).is_file() and (folder / RESULT).is_file():
        if settings.start == "auto" and not _is_pretrained_search(folder):
            return None
        model = read_model(blueprint, folder / INHERITED)
        return model.network, model.card.classes
    if settings.start == "inherited":
        raise UserError("start=inherited needs a search's folder as arch=, or weights=.")
    return None


def inherit_weights(run: Run, blueprint: Blueprint, network: nn.Module, card: ModelCard) -> bool:
    """Whether there were any. For other classes, the last layer starts at zero."""
    if not (inherited := _inherited(run, blueprint)):
        return False
    trained, classes = inherited
    state = trained.state_dict()
    if classes != card.classes:
        # Random weights there would wreck the trained features with their first gradients.
        last_layer = list(network.state_dict().items())[-2:]
        state |= {name: tensor.zero_() for name, tensor in last_layer}
    network.load_state_dict(state)
    return True


def settle_teacher(run: Run, blueprint: Blueprint, inherits: bool) -> None:
    """`backbone` stands for the run's own copy of those layers, which a resume will use."""
    settings, copy = run.settings, run.folder / TEACHER
    pruned_in = blueprint.folder if _is_pruned(run, blueprint) else None
    if settings.teacher == "auto":
        settings.teacher = _BACKBONE if inherits and pruned_in else None
    if settings.teacher != _BACKBONE:
        settings.teacher = settings.teacher and str(Path(settings.teacher).absolute())
    elif pruned_in:
        team.from_leader(lambda: shutil.copyfile(pruned_in / TEACHER, copy))
    elif (name := blueprint.name) in BACKBONES:
        layers = trained_backbone(name, settings.weights)[: describe_backbone(name).stage_ends[-1]]
        team.from_leader(lambda: save_layers(layers, name, copy))
    else:
        raise UserError("teacher=backbone needs a backbone, or a search in one, as arch=.")


def open_teacher(
    run: Run, pupil: nn.Sequential, card: ModelCard, compute: Compute
) -> Teacher | None:
    if run.settings.teacher is None:
        return None
    if run.settings.teacher == _BACKBONE:
        layers = team.from_leader(lambda: load_layers(run.folder / TEACHER))
        return FeatureTeacher(layers, pupil, compute)
    folder = Path(run.settings.teacher)
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"teacher={folder} is not a finished retraining: it has no {WEIGHTS}.")
    model = read_model(read_blueprint(folder / ARCHITECTURE), folder / WEIGHTS)
    return OutputTeacher(model.network, model.card, card, compute)
