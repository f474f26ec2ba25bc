"""proxyless retrain"""

import torch
from torch import nn

from proxyless_cli import team
from proxyless_cli.architecture.weights import save_weights
from proxyless_cli.commands.figures import (
    accuracy_row,
    figure_rows,
    network_figures,
    open_target,
)
from proxyless_cli.commands.models import Blueprint, open_blueprint, read_blueprint
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.commands.starting_point import (
    finetuning_rate,
    inherit_weights,
    open_teacher,
    settle_teacher,
)
from proxyless_cli.commands.stored_settings import use_finetuning_defaults
from proxyless_cli.commands.training_inputs import training_inputs
from proxyless_cli.data.dataset import Dataset, open_dataset
from proxyless_cli.errors import UserError
from proxyless_cli.ops.initialization import initialize
from proxyless_cli.run_files import ARCHITECTURE, PROFILE, WEIGHTS
from proxyless_cli.terminal import say, summarize
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.loop import Loop, Phase
from proxyless_cli.training.retraining import Retraining
from proxyless_cli.training.scoring import score

# Fine-tuning needs this share of the data's usual epochs.
_FINETUNE_SHARE = 0.25


def _open(run: Run) -> tuple[Blueprint, Dataset]:
    settings = run.settings
    blueprint = (
        read_blueprint(run.folder / ARCHITECTURE) if settings.resume else open_blueprint(run)
    )
    given = blueprint.architecture
    keeps_own = not blueprint.name and "data" not in run.told
    if keeps_own and "data.resolution" not in run.told:
        settings.data.resolution = given.resolution
    dataset = open_dataset(settings.data, given.resolution)
    classes = len(dataset.card.classes)
    if keeps_own and classes != given.classes and "data.root" not in run.told:
        raise UserError(
            f"The architecture has {given.classes} classes, and data={settings.data.name} has "
            f"{classes}. Type data= to adapt it, such as data=folder data.root=photos."
        )
    settings.data.resolution = dataset.card.resolution
    return blueprint, dataset


def _begin(run: Run, blueprint: Blueprint, network: nn.Module, dataset: Dataset) -> None:
    """Loads the starting weights, and settles the defaults that depend on them."""
    settings, usual_epochs = run.settings, float(dataset.config.retrain_epochs)
    if inherits := inherit_weights(run, blueprint, network, dataset.card):
        use_finetuning_defaults(settings, run.told, finetuning_rate(run, blueprint))
        say(f"Fine-tuning trained weights with {settings.optimizer.name}.")
        usual_epochs *= _FINETUNE_SHARE
    else:
        say("Training from random weights.")
    settings.epochs = settings.epochs or dataset.epochs(usual_epochs)
    settle_teacher(run, blueprint, inherits)


def execute(run: Run) -> None:
    settings = run.settings
    blueprint, dataset = _open(run)
    architecture = blueprint.adapted(len(dataset.card.classes), dataset.card.resolution)
    compute, target = Compute(settings.trainer), open_target(run)
    say(f"Data: {dataset.describe()}.")
    torch.manual_seed(settings.seed)
    network = initialize(architecture.build())
    # A resumed run takes its weights from the checkpoint, and has these settings already.
    if not settings.resume:
        _begin(run, blueprint, network, dataset)
    teacher = open_teacher(run, network, dataset.card, compute)
    loaders = dataset.load(compute.device, cutout=True)
    if team.leads():
        architecture.save(run.folder / ARCHITECTURE)
        if profile := target.profile_covering(architecture):
            profile.save(run.folder / PROFILE)
        run.save_settings()

    task = Retraining(network, loaders, settings.optimizer, compute, teacher)
    loop = Loop(task, run.folder, settings.seed, settings.trainer, training_inputs(run, dataset))
    assert settings.epochs is not None
    loop.run(Phase("retrain", settings.epochs, loaders.train.per_epoch))
    say("Recalibrating BatchNorm.")
    task.finish()
    val, test = (score(network, batches, compute) for batches in (loaders.val, loaders.test))
    if not team.leads():
        return
    save_weights(network, dataset.card, run.folder / WEIGHTS)
    figures = {"val_top1": val.top1, "top1": test.top1} | network_figures(architecture, target)
    details = {"classes": dataset.card.classes, "confusion": test.confusion()}
    run.finish(figures | details | {"test_split": dataset.splits.test.fingerprint(portable=True)})
    rows = {"Network": architecture.outline(), "Accuracy": accuracy_row(figures)}
    rows |= figure_rows(figures) | {"Folder": shown(run.folder)}
    after = run.hint("report", run=run.sweep) if run.sweep else run.hint("export", model=run.folder)
    summarize("Retraining finished", rows, after)
