"""Prints the tables of docs/benchmarks.md. Run it on an idle machine."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import alternate, print_table

# Space, pixels, batch, timed cycles. Nothing was tuned on the last two.
SEARCHES = [
    ("proxyless", 64, 64, 4),
    ("proxyless", 224, 32, 1),
    ("small", 32, 128, 3),
    ("proxyless", 120, 24, 2),
    ("small", 45, 40, 3),
]
RETRAININGS = [("proxyless", 64, 64, 4), ("proxyless", 224, 32, 1)]
GPU_SEARCHES = [("proxyless", 64, 256, 20), ("proxyless", 224, 256, 10), ("small", 32, 128, 40)]
# Folder name, pixels, batch.
PIPELINES = [("flowers", 224, 32), ("flowers", 96, 64), ("cifar10", 32, 128)]
SIDES = ("stock", "product")


def _size(space: str, pixels: int, batch: int) -> list[str]:
    return [f"space={space}", f"data.resolution={pixels}", f"data.batch_size={batch}"]


def _compared(stock: float, product: float) -> list[str]:
    return [f"{stock:,.1f}", f"{product:,.1f}", f"{product / stock:.2f}x"]


def steps(title: str, job: str, sizes: list, repeats: int, *overrides: str) -> None:
    def rows() -> Iterator[list[object]]:
        for space, pixels, batch, cycles in sizes:
            case = [job, str(cycles), *_size(space, pixels, batch), *overrides]
            stock, product = alternate("steps", [[side, *case] for side in SIDES], repeats)
            memory = f"{product['peak_mb'] / stock['peak_mb']:.2f}x"
            name = space if job == "search" else "proxyless_mobile"
            yield [name, pixels, batch, *_compared(stock["rate"], product["rate"]), memory]

    rates = ["Stock images/s", "Product images/s", "Speed-up"]
    print_table(title, ["Network", "px", "Batch", *rates, "Peak memory"], rows())


def pipeline(data: Path, repeats: int) -> None:
    def rows() -> Iterator[list[object]]:
        for name, pixels, batch in PIPELINES:
            case = [str(data / name), str(pixels), str(batch)]
            stock, product = alternate("pipeline", [[side, *case] for side in SIDES], repeats)
            yield [name, pixels, batch, *_compared(stock["rate"], product["rate"])]

    rates = ["ImageFolder images/s", "Product images/s", "Speed-up"]
    print_table("Input pipeline", ["Data", "px", "Batch", *rates], rows())


def saved() -> None:
    # The second set has twice the candidates, of the same mean size.
    candidates = {6: "[3,6]", 12: "[3,4,5,6]"}
    cases = [
        ["saved", *_size("proxyless", 224, 8), f"space.expansions={e}"] for e in candidates.values()
    ]
    rows = (
        [count, f"{mb['alone']:.0f}"]
        + [
            f"{mb[key]:.0f} ({mb[key] / mb['alone']:.2f}x)"
            for key in ("weight_step", "two_path_step")
        ]
        for count, mb in zip(candidates, alternate("memory", cases, 1), strict=True)
    )
    headings = ["MBConv candidates", "Path alone, MB", "Weight step, MB", "Two-path step, MB"]
    print_table("Saved for the backward pass", headings, rows)


def algorithms() -> None:
    names = {"gradient": "Binary gates", "darts": "DARTS", "one_shot": "One-Shot"}

    def rows() -> Iterator[list[object]]:
        for count, expansions in {3: "[4.5]", 6: "[3,6]", 12: "[3,4,5,6]"}.items():
            size = [*_size("small", 32, 32), f"space.expansions={expansions}"]
            costs = alternate("memory", [["cost", f"algorithm={name}", *size] for name in names], 1)
            yield [count, *(f"{c['peak_mb']:,.0f} MB, {c['step_ms']:,.0f} ms" for c in costs)]

    print_table("Peak memory and step time", ["MBConv candidates", *names.values()], rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds flowers/train and cifar10/train")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "parts", nargs="*", help="search, retrain, pipeline, saved, algorithms, gpu"
    )
    options = parser.parse_args()
    repeats, cuda = options.repeats, "trainer.accelerator=cuda"
    parts = options.parts or ["search", "retrain", "saved", "algorithms", "pipeline"]
    for part in parts:
        if part == "search":
            steps("Search", "search", SEARCHES, repeats)
        elif part == "retrain":
            steps("Retraining", "retrain", RETRAININGS, repeats)
        elif part == "gpu":
            for precision in ("float32", "bf16"):
                title = f"Search on CUDA, {precision}"
                steps(
                    title, "search", GPU_SEARCHES, repeats, cuda, f"trainer.precision={precision}"
                )
        elif part == "pipeline" and options.data:
            pipeline(options.data, repeats)
        elif part == "pipeline":
            print("\nThe input pipeline needs images: make bench DATA=FOLDER")
        else:
            {"saved": saved, "algorithms": algorithms}[part]()


main()
