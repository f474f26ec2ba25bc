"""Every command as a user types it, on a small and a large input, each with an empty cache."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import peak_memory_mb, print_table

# Classes, photos in each, their size, and the space that is searched.
INPUTS = {
    "small": (3, 40, (200, 150), ["space=small", "data.resolution=24"]),
    "large": (40, 50, (1600, 1200), ["space=proxyless", "data.resolution=112"]),
}
COMMANDS = {
    "profile": "{data} {space}",
    "search": "{data} {space} warmup_epochs=0 epochs=2",
    "retrain": "arch=search epochs=1",
    "evaluate": "model=retrain",
    "predict": "model=retrain images=photos",
    "export": "model=retrain",
    "export format=torch": "model=retrain",
    "export format=litert precision=int8": "model=retrain",
    "report": "run=retrain",
}


def write_photos(root: Path, classes: int, count: int, size: tuple[int, int]) -> None:
    """Smooth noise, which JPEG stores in about as many bytes as a photo. A class repeats one."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder := root / str(label)).mkdir(parents=True)
        coarse = rng.integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
        Image.fromarray(coarse).resize(size).save(folder / "0.jpg", quality=90)
        for number in range(1, count):
            shutil.copy(folder / "0.jpg", folder / f"{number}.jpg")


def _cost(folder: str, *arguments: str) -> str:
    environment = os.environ | {"PROXYLESS_CACHE": f"{folder}/cache"}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=sys.stderr
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return f"{time.perf_counter() - start:.1f} s, {peak_memory_mb(usage):,.0f} MB"


def commands() -> None:
    columns = []
    for classes, count, size, space in INPUTS.values():
        with tempfile.TemporaryDirectory() as folder:
            write_photos(Path(folder, "photos"), classes, count, size)
            fields = {"data": "data=folder data.root=photos", "space": " ".join(space)}
            lines = (
                [*name.split(), *rest.format(**fields).split(), f"out={name}"]
                for name, rest in COMMANDS.items()
            )
            columns.append([_cost(folder, "-m", "proxyless_cli", *line) for line in lines])
    print_table("Commands", ["Command", *INPUTS], zip(COMMANDS, *columns, strict=True))


_INDEX = """
import time, torch
from proxyless_cli.config import DataConfig
from proxyless_cli.data.dataset import open_dataset
start = time.perf_counter()
open_dataset(DataConfig("folder", "photos"), 64).load(torch.device("cpu"), cutout=False)
open("seconds", "w").write(f"{time.perf_counter() - start:.1f} s")
"""


def scaling() -> None:
    rows = []
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            write_photos(Path(folder, "photos"), 10, count, (96, 72))
            memory = _cost(folder, "-c", _INDEX).partition(", ")[2]
            rows.append([f"{10 * count:,}", Path(folder, "seconds").read_text(), memory])
    print_table("Indexing and caching", ["Images", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["commands", "scaling"])
    {"commands": commands, "scaling": scaling}[parser.parse_args().part]()
