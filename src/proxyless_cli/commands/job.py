"""The function that Hydra calls for each job, under any launcher."""

import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from proxyless_cli import cores
from proxyless_cli.commands.run import Run
from proxyless_cli.commands.stored_settings import (
    FREE_ON_RESUME,
    defining,
    make_paths_absolute,
    resumed_settings,
    told_keys,
)
from proxyless_cli.config import Settings
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import CHECKPOINT, JOB, RESULT
from proxyless_cli.storage import fingerprint, read_document, read_json, write_json
from proxyless_cli.terminal import console, say


def _load_plugin(path: Path) -> None:
    name = f"proxyless_plugin_{fingerprint(read_document(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UserError(f"plugin: {path} is not a Python file.")
    if name not in sys.modules:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _start(config: DictConfig, sweeping: bool) -> Run | None:
    # Unresolved, because Hydra stores paths here as they are, and they may contain "${".
    hydra: Any = OmegaConf.to_container(cast(DictConfig, HydraConfig.get()), resolve=False)
    command, overrides = hydra["job"]["config_name"], hydra["overrides"]["task"]
    settings = OmegaConf.to_object(config)
    assert isinstance(settings, Settings)
    make_paths_absolute(settings)
    typed = {override.partition("=")[0] for override in overrides}
    if settings.resume:
        stored = resumed_settings(command, settings, typed)
        return Run(command, stored, set(), Path(settings.resume))
    told = told_keys(settings, typed, hydra["runtime"]["choices"])
    run = Run(command, settings, told, Path(hydra["runtime"]["output_dir"]))
    return _as_job(run, hydra["job"]["num"], overrides, typed) if sweeping else run


def _as_job(run: Run, number: int, overrides: list[str], typed: set[str]) -> Run | None:
    """A job that starts again, after a pre-emption or with its sweep, goes on where it was."""
    run.sweep = run.folder.parent
    swept = defining(overrides)
    say(f"\nJob {number}: {' '.join(swept)}", "bold")
    record, identity = run.folder / JOB, {"command": run.command, "overrides": swept}
    begun = [name for name in (RESULT, CHECKPOINT) if (run.folder / name).exists()]
    if not begun:
        write_json(record, identity)
    elif record.exists() and read_json(record) == identity:
        if RESULT in begun:
            say("It is finished already.")
            return None
        run.settings.resume, run.told = str(run.folder), set()
        run.settings = resumed_settings(run.command, run.settings, typed & set(FREE_ON_RESUME))
        run.settings.resume = str(run.folder)
    return run


def _carry_out(run: Run) -> None:
    if run.settings.plugin:
        _load_plugin(Path(run.settings.plugin))
    try:
        importlib.import_module(f"proxyless_cli.commands.{run.command}").execute(run)
    except RuntimeError as error:
        if not (run.settings.data and re.search("out of memory|can't allocate", str(error))):
            raise
        half = max(2, run.settings.data.batch_size // 2)
        raise UserError(f"Out of memory. Try data.batch_size={half}.") from error


def launched_processes() -> int:
    """How many torchrun started."""
    return int(os.environ.get("WORLD_SIZE", 1))


def _lead(run: Run) -> None:
    count = run.settings.trainer.processes if run.settings.trainer else 1
    if count == launched_processes() == 1:
        _carry_out(run)
        return
    if run.command not in ("search", "retrain") or (run.sweep and launched_processes() > 1):
        raise UserError(
            "Several processes can share a search or a retraining, and under torchrun only one."
        )
    # Otherwise DistributedDataParallel warns whenever a first step happens to use every weight.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    # Imported late: `--help` and `report` do without torch.
    from proxyless_cli import team
    from proxyless_cli.commands.processes import leading

    with leading(count, launched_processes()):
        team.from_leader(lambda: run)
        _carry_out(run)


def follow() -> int:
    """The life of every process but the leader. It takes no lock: it pauses when that does."""
    from proxyless_cli import team
    from proxyless_cli.commands.processes import LostProcessError, following

    console.quiet = True
    try:
        with following():
            _carry_out(team.from_leader(cast(Any, None)))
    except LostProcessError:
        return 1
    return 0


def _execute(run: Run) -> None:
    with run.claimed(), cores.sharing():
        try:
            _lead(run)
        except KeyboardInterrupt:
            if (run.folder / CHECKPOINT).exists():
                say(f"Stopped. To continue: {run.hint(run.command, resume=run.folder)}", "yellow")
            raise


class JobRefused(BaseException):
    """Carries a user's error past Hydra, which would print a line of its own first."""


def run_job(config: DictConfig) -> None:
    sweeping = HydraConfig.get().mode == RunMode.MULTIRUN
    try:
        if run := _start(config, sweeping):
            _execute(run)
    except UserError as error:
        if not sweeping:
            raise JobRefused(str(error)) from error
        # The other jobs go on, and Hydra raises the first error once they are done.
        say(f"This job stopped: {error}", "red")
        raise
