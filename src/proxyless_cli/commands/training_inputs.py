"""What a checkpoint depends on, so that resuming with anything else can be refused by name."""

from typing import Any

from proxyless_cli import team
from proxyless_cli.commands.catalog import GROUPS, keys_of
from proxyless_cli.commands.run import Run
from proxyless_cli.commands.stored_settings import FREE_ON_RESUME, get
from proxyless_cli.data.dataset import Dataset
from proxyless_cli.errors import UserError


def training_inputs(run: Run, dataset: Dataset) -> dict[str, Any]:
    ignored = {"out", "arch", "data.root", "hardware.profile", *GROUPS, *FREE_ON_RESUME}
    settings = {key: get(run.settings, key) for key in keys_of(run.command) if key not in ignored}
    inputs = settings | {
        "the number of processes": team.size(),
        "the classes": list(dataset.card.classes),
        "the training images": dataset.splits.train.fingerprint(portable=True),
        "the validation images": dataset.splits.val.fingerprint(portable=True),
    }
    for rank, theirs in enumerate(team.gather(inputs)):
        if differing := [key for key in inputs if theirs[key] != inputs[key]]:
            raise UserError(f"This process and rank {rank} differ in {', '.join(differing)}.")
    return inputs
