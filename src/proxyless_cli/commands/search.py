"""proxyless search"""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from proxyless_cli import team
from proxyless_cli.architecture.backbones import save_layers
from proxyless_cli.architecture.weights import save_weights
from proxyless_cli.commands.figures import figure_rows, network_figures, open_target
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.commands.stored_settings import get, use_finetuning_defaults
from proxyless_cli.commands.training_inputs import training_inputs
from proxyless_cli.config import PretrainedSpaceConfig
from proxyless_cli.data.batches import steps_per_epoch
from proxyless_cli.data.dataset import Dataset, Loaders, open_dataset
from proxyless_cli.errors import UserError, suggestion
from proxyless_cli.latency.profile import load_profile
from proxyless_cli.latency.target import Target
from proxyless_cli.run_files import ARCHITECTURE, INHERITED, PROFILE, TEACHER
from proxyless_cli.search.algorithms import ALGORITHMS
from proxyless_cli.search.audition import audition
from proxyless_cli.search.entrants import Lineup
from proxyless_cli.search.limits import make_objective
from proxyless_cli.search.objective import Objective
from proxyless_cli.search.selection import Finalist, choose
from proxyless_cli.search.supernet import Supernet
from proxyless_cli.search.task import SEARCH, WARMUP, SearchTask
from proxyless_cli.search.trial import Trials, fitted
from proxyless_cli.search.warmup import warm_up
from proxyless_cli.spaces import make_space
from proxyless_cli.spaces.pretrained import PRUNED_RATE
from proxyless_cli.spaces.space import Choices, SearchSpace
from proxyless_cli.terminal import say, summarize
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.loop import Loop, Phase
from proxyless_cli.training.retraining import sample_images

# A pretrained supernet needs this share of the data's usual epochs.
_PRETRAINED_SHARE = 0.25


def _price(run: Run, space: SearchSpace, target: Target) -> Objective:
    stored = run.folder / PROFILE
    if run.settings.resume and stored.exists():
        target.profile = load_profile(stored)
    elif profile := target.profile_for(space):
        profile.save(stored)
    if target.profile and target.runtime is None:
        say(f"Latency is an estimate for {target.name}; nothing is measured on that device.")
    if target.profile and (lacking := target.profile.lacking(space.blocks)):
        say(f"{len(lacking)} of {len(space.blocks)} blocks are priced by the profile's regression.")
    return make_objective(run.settings, space, target.profile)


def _check_request(run: Run, target: Target) -> None:
    config = run.settings.algorithm
    if config.name not in ALGORITHMS:
        raise UserError(
            f"There is no algorithm {config.name}. {suggestion(config.name, ALGORITHMS)}"
        )
    if run.settings.budget_ms and not (target.profile or target.runtime):
        raise UserError(
            f"budget_ms needs a latency, and hardware={target.name} has none. "
            "Use hardware=cpu or hardware=mobile, or limit max_macs."
        )
    if getattr(config, "latency", None) == "measure" and target.runtime is None:
        raise UserError(
            f"algorithm.latency=measure needs hardware within reach, not {target.name}."
        )


def _phases(run: Run, dataset: Dataset) -> tuple[Phase, Phase]:
    settings = run.settings
    data, per_epoch = (
        dataset.config,
        steps_per_epoch(len(dataset.splits.train), dataset.config.batch_size),
    )
    share = _PRETRAINED_SHARE if isinstance(settings.space, PretrainedSpaceConfig) else 1
    settings.epochs = settings.epochs or dataset.epochs(share * data.search_epochs)
    if settings.warmup_epochs is None:
        settings.warmup_epochs = dataset.epochs(share * data.warmup_epochs)
    least = math.ceil(settings.algorithm.every / per_epoch)
    if ALGORITHMS[settings.algorithm.name].trains_alphas and settings.epochs < least:
        raise UserError(
            f"This search is too short for one architecture step. Use epochs={least} or more."
        )
    return Phase(WARMUP, settings.warmup_epochs, per_epoch), Phase(
        SEARCH, settings.epochs, per_epoch
    )


def _settle_backbone(
    run: Run, config: PretrainedSpaceConfig, dataset: Dataset, target: Target, trials: Trials
) -> Dataset:
    """Writes the choice into the settings, so that a resumed run does not make it again."""
    settings = run.settings
    if not settings.resume:
        use_finetuning_defaults(settings, run.told, PRUNED_RATE)
    judge = trials if ALGORITHMS[settings.algorithm.name].trains_weights else None

    def choose_entrant() -> tuple[PretrainedSpaceConfig, int]:
        winner = audition(Lineup(config, settings, dataset, target), judge, settings)
        say(f"Searching in {winner}.")
        return winner.config, winner.resolution

    settings.space, settings.data.resolution = team.from_leader(choose_entrant)
    return dataset.resized(settings.data.resolution)


def _choose(
    run: Run, task: SearchTask, trials: Trials | None, loaders: Loaders, compute: Compute
) -> tuple[list[Finalist], nn.Module]:
    """The finalists, and the winner with the weights that a retraining may start from."""
    supernet, space = task.algorithm.supernet, task.algorithm.supernet.space
    if trials is None:
        finalists = choose(task.algorithm, task.validate, run.settings.seed)
        return finalists, supernet.extract(finalists[0].choices)
    # Weights fitted to one network are far better than its share of the supernet's.
    finalists = choose(task.algorithm, partial(trials.score, space), run.settings.seed)
    network, teacher = fitted(space, finalists[0].choices, loaders, compute)
    if team.leads():
        backbone = get(run.settings, "space.backbone")
        save_layers(teacher, backbone, run.folder / TEACHER)
    return finalists, network


def execute(run: Run) -> None:
    settings = run.settings
    compute, target = Compute(settings.trainer), open_target(run)
    team.from_leader(lambda: _check_request(run, target))
    dataset = open_dataset(settings.data, settings.space.resolution)
    warmup, search = _phases(run, dataset)
    trials = None
    if isinstance(settings.space, PretrainedSpaceConfig):
        trials = Trials(settings, dataset, compute, settings.space.audition_steps)
        dataset = _settle_backbone(run, settings.space, dataset, target, trials)
    say(f"Data: {dataset.describe()}.")
    space = make_space(settings.space, len(dataset.card.classes), dataset.card.resolution)
    objective = team.from_leader(lambda: _price(run, space, target))
    loaders = dataset.load(compute.device, cutout=False)
    if team.leads():
        run.save_settings()

    def measure(networks: Sequence[Choices], **effort: Any) -> list[float]:
        architectures = [space.architecture(choices) for choices in networks]
        return team.from_leader(lambda: target.measure(architectures, **effort))

    torch.manual_seed(settings.seed)
    steps = search.steps // settings.algorithm.every
    kind = ALGORITHMS[settings.algorithm.name]
    supernet = Supernet(
        space,
        compute,
        settings.space.share_weights,
        cache(partial(sample_images, loaders)) if kind.trains_weights else None,
        fit=not settings.resume,
    )
    timer = measure if team.from_leader(lambda: bool(target.runtime)) else None
    algorithm = kind(settings.algorithm, supernet, objective, steps, timer)
    task = SearchTask(algorithm, loaders, settings.optimizer, compute)
    inputs = training_inputs(run, dataset)
    loop = Loop(task, run.folder, settings.seed, settings.trainer, inputs)
    if kind.trains_weights:
        warm_up(loop, warmup, run.sweep, kind.warmup, inputs)
        loop.run(search)
    trained = kind.trains_weights * (warmup.steps + search.steps) * loaders.train.size
    finalists, network = _choose(run, task, trials, loaders, compute)
    if team.leads():
        save_weights(network, dataset.card, run.folder / INHERITED)
        _conclude(run, space, target, objective, finalists, trained)


def _conclude(
    run: Run,
    space: SearchSpace,
    target: Target,
    objective: Objective,
    finalists: list[Finalist],
    images_trained: int,
) -> None:
    winner, latency = finalists[0], objective.term("ms")
    architecture = space.architecture(winner.choices)
    architecture.save(run.folder / ARCHITECTURE)
    figures = network_figures(architecture, target, winner.measured_ms)
    details = {
        "space_ms": latency and [latency.costs.least, latency.costs.mean, latency.costs.most],
        "images_trained": images_trained,
        "pretrained": space.pretrained,
        "budget_ms": run.settings.budget_ms,
        "finalists": [
            asdict(finalist) | {"predicted_ms": latency and latency.costs.total(finalist.choices)}
            for finalist in finalists
        ],
        "candidates": [[op.label(shape) for op, shape in slot] for slot in space.slots],
    }
    run.finish({"val_top1": winner.val_top1} | figures | details)
    rows = {"Network": architecture.outline()}
    if winner.val_top1 is not None:
        how = (
            "held-out images, after a short trial"
            if space.pretrained
            else "validation images, with supernet weights"
        )
        rows["Accuracy"] = f"{winner.val_top1:.2f}% on {how}"
    rows |= figure_rows(figures) | {"Folder": shown(run.folder)}
    summarize("Search finished", rows, run.hint("retrain", arch=run.sweep or run.folder))
