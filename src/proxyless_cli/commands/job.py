"""The function that Hydra calls for each job, under any launcher."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from proxyless_cli import cores
from proxyless_cli.commands.run import Run
from proxyless_cli.commands.stored_settings import make_paths_absolute, resumed_settings, told_keys
from proxyless_cli.config import Settings
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import CHECKPOINT
from proxyless_cli.storage import fingerprint, read_document
from proxyless_cli.terminal import say


def _load_plugin(path: Path) -> None:
    name = f"proxyless_plugin_{fingerprint(read_document(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UserError(f"plugin: {path} is not a Python file.")
    if name not in sys.modules:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _start(config: DictConfig, sweeping: bool) -> Run:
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
    if sweeping:
        run.sweep = run.folder.parent
        swept = [item for item in overrides if not item.startswith("out=")]
        say(f"\nJob {hydra['job']['num']}: {' '.join(swept)}", "bold")
    return run


def _execute(run: Run) -> None:
    with run.claimed(), cores.sharing():
        if run.settings.plugin:
            _load_plugin(Path(run.settings.plugin))
        try:
            importlib.import_module(f"proxyless_cli.commands.{run.command}").execute(run)
        except KeyboardInterrupt:
            if (run.folder / CHECKPOINT).exists():
                say(f"Stopped. To continue: {run.hint(run.command, resume=run.folder)}", "yellow")
            raise
        except RuntimeError as error:
            if not (run.settings.data and re.search("out of memory|can't allocate", str(error))):
                raise
            half = max(2, run.settings.data.batch_size // 2)
            raise UserError(f"Out of memory. Try data.batch_size={half}.") from error


class JobRefused(BaseException):
    """Carries a user's error past Hydra, which would print a line of its own first."""


def run_job(config: DictConfig) -> None:
    sweeping = HydraConfig.get().mode == RunMode.MULTIRUN
    try:
        _execute(_start(config, sweeping))
    except UserError as error:
        if not sweeping:
            raise JobRefused(str(error)) from error
        # The other jobs go on, and Hydra raises the first error once they are done.
        say(f"This job stopped: {error}", "red")
        raise
