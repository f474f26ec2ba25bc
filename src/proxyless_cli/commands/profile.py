"""proxyless profile"""

import glob
from dataclasses import replace
from pathlib import Path

from proxyless_cli.architecture.backbones import describe_backbone
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.config import PretrainedSpaceConfig
from proxyless_cli.data.dataset import open_dataset
from proxyless_cli.errors import UserError
from proxyless_cli.latency.profile import Profile
from proxyless_cli.latency.tables import profile_from_tables
from proxyless_cli.latency.target import Target
from proxyless_cli.run_files import PROFILE
from proxyless_cli.runtimes.runtime import Device
from proxyless_cli.spaces import make_space
from proxyless_cli.terminal import summarize

_ERRORS = {
    "heldout_rmse_pct": "RMSE on held-out networks",
    "macs_rmse_pct": "The same for MACs alone",
    "repeat_rmse_pct": "Between repeated timings",
    "drift_pct": "Worst slowing of the reference block",
    "heldout_block_error_pct": "Mean error on held-out blocks",
}


def _fit_tables(pattern: str, credit: str | None) -> Profile:
    """Coefficients only: the tables themselves stay with their owners."""
    matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
    if not matches:
        raise UserError(f"table: no file matches {pattern}.")
    profile = profile_from_tables([Path(match) for match in matches], scored=True)
    name = credit.partition(":")[0] if credit else profile.device.name
    return replace(profile, device=Device(name), entries=(), credit=credit)


def _measure(run: Run) -> Profile:
    settings = run.settings
    device = settings.device
    if device.profile or device.name in ("flops", "none"):
        raise UserError("`proxyless profile` measures a device, and takes no device.profile.")
    target = Target(device)
    if isinstance(config := settings.space, PretrainedSpaceConfig):
        if config.backbone is None:
            raise UserError("Profiling space=pretrained needs space.backbone, or another space=.")
        config.stages = config.stages or len(describe_backbone(config.backbone).stage_ends)
    if not {"data", "data.resolution"} & run.told:
        settings.data.resolution = settings.space.resolution
    card = open_dataset(settings.data, settings.space.resolution).card
    space = make_space(settings.space, len(card.classes), card.resolution)
    profile = target.profile_for(space, afresh=True)
    assert profile is not None
    return profile


def execute(run: Run) -> None:
    table = run.settings.table
    profile = _fit_tables(table, run.settings.credit) if table else _measure(run)
    path = run.folder / PROFILE
    profile.save(path)
    run.finish({"heldout_rmse_pct": None} | profile.errors | {"hardware": str(profile.device)})
    errors = {_ERRORS[key]: f"{v:.2f}%" for key, v in profile.errors.items() if v is not None}
    rows = {"Device": str(profile.device), **errors, "File": shown(path)}
    kind = {} if table else {"hardware": run.settings.device.name}
    after = run.hint("search", **kind, **{"hardware.profile": path})
    summarize("Profile finished", rows, after)
