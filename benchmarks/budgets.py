"""Searches under budgets, then times each exported model without any of this project's code.

python -m benchmarks.budgets OUT 0.13 0.2 0.3 -- data=folder data.root=cifar10
"""

import statistics
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.harness import print_table, run_once


def median_ms(path: Path) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    image = np.random.default_rng(1).random((1, *session.get_inputs()[0].shape[1:]), np.float32)
    times = []
    for _ in range(1200):
        started = time.perf_counter()
        session.run(None, {"input": image})
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[200:])


def rows(out: Path, budgets: list[str], settings: list[str]) -> Iterator[list[object]]:
    for algorithm, budget, seed in product(("gradient", "reinforce"), budgets, (0, 1)):
        folder = out / f"{algorithm}-{budget}-{seed}"
        choice = [f"algorithm={algorithm}", f"budget_ms={budget}", f"seed={seed}"]
        search = run_once("search", folder / "s", *choice, *settings)
        run_once("retrain", folder / "r", f"arch={folder / 's'}", "epochs=1", "hardware=none")
        run_once("export", folder / "e", f"model={folder / 'r'}")
        times = [median_ms(folder / "e" / "model.onnx") for _ in range(5)]
        shares = (
            f"{ms / float(budget):.1%}" for ms in (search["measured_ms"], statistics.median(times))
        )
        larger = [
            f["val_top1"] for f in search["finalists"] if f["measured_ms"] > search["measured_ms"]
        ]
        best_larger = f"{max(larger):.1f}" if larger else "-"
        spread = f"{np.ptp(times) / np.median(times):.1%}"
        yield [algorithm, budget, seed, *shares, spread, f"{search['val_top1']:.1f}", best_larger]


if __name__ == "__main__":
    split = sys.argv.index("--")
    used = ["Budget used, by the search's timing", "By the independent timing", "Its range"]
    headings = ["Algorithm", "Budget, ms", "Seed", *used, "Validation %", "Best slower finalist %"]
    print_table(
        "Budgets", headings, rows(Path(sys.argv[1]), sys.argv[2:split], sys.argv[split + 1 :])
    )
