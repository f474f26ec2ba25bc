"""What a run reports after each epoch: a line, metrics.jsonl and, if asked for, TensorBoard."""

import json
from pathlib import Path
from typing import Any

from proxyless_cli import team
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import METRICS
from proxyless_cli.storage import write_text
from proxyless_cli.terminal import say

_SHOWN = {
    "train_loss": "loss {:.3f}",
    "train_top1": "train {:.1f}%",
    "val_top1": "val {:.1f}%",
    "derived_ms": "latency {:.3f} ms",
    "lambda2": "lambda2 {:.2f}",
}


class MetricsLog:
    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self._path = folder / METRICS if team.leads() else None
        self.rows: list[dict[str, Any]] = []
        self._board = None
        if tensorboard and self._path:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError as error:
                raise UserError("trainer.tensorboard needs: pip install tensorboard") from error
            self._board = SummaryWriter(str(folder / "tensorboard"))

    def restore(self, rows: list[dict[str, Any]]) -> None:
        self.rows = []
        if self._path:
            write_text(self._path, "")
        for row in rows:
            self._record(row)

    def add(self, row: dict[str, Any], epochs: int) -> None:
        self._record(row)
        shown = (form.format(row[name]) for name, form in _SHOWN.items() if name in row)
        say(f"{row['phase']} {row['epoch']:>{len(str(epochs))}}/{epochs}  " + "  ".join(shown))

    def _record(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        if self._path is None:
            return
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        if self._board is not None:
            for name, value in row.items():
                if isinstance(value, float):
                    self._board.add_scalar(f"{row['phase']}/{name}", value, row["epoch"])
            self._board.flush()
