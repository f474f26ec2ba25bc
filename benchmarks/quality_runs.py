"""The runs of the quality benchmark. Finished ones are reused, and stopped ones resumed."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import run_once
from proxyless_cli.commands.stored_settings import get, load_settings
from proxyless_cli.config import BACKBONES

RIVALS, SEARCHED, RANDOM = "Off the shelf", "Searched", "Random"


class Suite(NamedTuple):
    data: list[str]
    rivals: dict[str, list[str]]
    # The first is the one that random networks are drawn at. None is a search without a budget.
    budgets: list[float | None]
    search: list[str]
    retrain: list[str]
    # Rivals at whose accuracy the speed-up is read.
    anchors: list[str]
    seeds: int = 3


def _widths(*widths: float) -> dict[str, list[str]]:
    return {f"mobilenet_v2 x{width}": ["arch=mobilenet_v2", f"width={width}"] for width in widths}


def _backbones(
    sizes: dict[str, tuple[int, ...]], note: str = "", *more: str
) -> dict[str, list[str]]:
    return {
        f"{name} {size} px{note}": [f"arch={name}", f"data.resolution={size}", *more]
        for name in sizes
        for size in sizes[name]
    }


_SIZES = dict.fromkeys(BACKBONES, (64, 96, 128)) | {"mobilenetv3_small_100": (64, 96, 128, 160)}
# Those on the front, and the anchors, also get the searched networks' distillation.
_DISTILLED = {"mobilenetv3_small_100": (96, 128, 160), "mobilenetv3_large_100": (96,)}
SUITES = {
    "flowers": Suite(
        data=["data=folder"],
        rivals=_backbones(_SIZES) | _backbones(_DISTILLED, ", distilled", "teacher=backbone"),
        budgets=[0.17, 0.3],
        search=[],
        retrain=["epochs=12"],
        anchors=["mobilenetv3_small_100 128 px", "mobilenetv3_large_100 96 px"],
    ),
    "cifar10": Suite(
        data=["data=folder"],
        rivals=_widths(0.5, 1.0),
        budgets=[0.15],
        search=["space=small", "warmup_epochs=1", "epochs=3"],
        retrain=["epochs=8"],
        anchors=["mobilenet_v2 x0.5", "mobilenet_v2 x1.0"],
    ),
    "fashion_mnist": Suite(["data=fashion_mnist"], {}, [None], [], [], [], seeds=1),
}


class Point(NamedTuple):
    group: str
    name: str
    # One retraining for each seed.
    folders: list[Path]


def train(suite: Suite, root: Path, out: Path) -> Iterator[Point]:
    data, seeds = [*suite.data, f"data.root={root}"], range(suite.seeds)

    def retrained(group: str, name: str, arguments: list[list[str]]) -> Point:
        folders = [out / f"{name} seed {seed}" for seed in seeds]
        for seed, (folder, own) in enumerate(zip(folders, arguments, strict=True)):
            run_once("retrain", folder, *own, *suite.retrain, f"seed={seed}", "hardware=none")
        return Point(group, name, folders)

    def searched(group: str, name: str, budget: float | None, own: list[list[str]]) -> Point:
        folders = [out / f"search, {name} seed {seed}" for seed in seeds]
        common = [*data, *suite.search, f"budget_ms={budget or 'null'}"]
        for seed, folder in enumerate(folders):
            run_once("search", folder, *common, *own[seed], f"seed={seed}")
        return retrained(group, name, [[f"arch={folder}"] for folder in folders])

    for name, arguments in suite.rivals.items():
        yield retrained(RIVALS, name, [[*data, *arguments]] * suite.seeds)
    names = [f"searched for {budget} ms" if budget else "searched" for budget in suite.budgets]
    for name, budget in zip(names, suite.budgets, strict=True):
        yield searched(SEARCHED, name, budget, [[]] * suite.seeds)
    if not (budget := suite.budgets[0]):
        return
    yield searched(RANDOM, f"random for {budget} ms", budget, [["algorithm=random"]] * suite.seeds)
    settled = [load_settings(out / f"search, {names[0]} seed {seed}")[1] for seed in seeds]
    if get(settled[0], "space.backbone"):
        keys = ("space.backbone", "space.stages", "space.width", "data.resolution")
        same = [["algorithm=random", *(f"{key}={get(s, key)}" for key in keys)] for s in settled]
        yield searched(RANDOM, f"random blocks for {budget} ms", budget, same)
