"""What a checkpoint depends on, so that resuming with anything else can be refused by name."""

from typing import Any

from proxyless_cli.commands.catalog import GROUPS, keys_of
from proxyless_cli.commands.run import Run
from proxyless_cli.commands.stored_settings import FREE_ON_RESUME, get
from proxyless_cli.data.dataset import Dataset


def training_inputs(run: Run, dataset: Dataset) -> dict[str, Any]:
    ignored = {"out", "arch", "data.root", "hardware.profile", *GROUPS, *FREE_ON_RESUME}
    settings = {key: get(run.settings, key) for key in keys_of(run.command) if key not in ignored}
    return settings | {
        "the classes": list(dataset.card.classes),
        "the training images": dataset.splits.train.fingerprint(portable=True),
        "the validation images": dataset.splits.val.fingerprint(portable=True),
    }
