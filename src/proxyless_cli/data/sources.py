"""Each `data=` option, as class names and whichever splits it comes with."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from proxyless_cli import cores
from proxyless_cli.config import DataConfig
from proxyless_cli.data.folder import labelled, read_folder
from proxyless_cli.data.images import Images
from proxyless_cli.errors import UserError
from proxyless_cli.storage import cache_folder

_SYNTHETIC_SAMPLES = 1024
_SYNTHETIC_POOL = 64


class Source(NamedTuple):
    classes: list[str]
    # Some of "train", "val" and "test", or only "all".
    splits: dict[str, Images]


def _from_array(origin: str, pixels: np.ndarray, labels: object) -> Images:
    return Images(origin, range(len(pixels)), np.asarray(labels, dtype=np.int64), pixels)


def _digits(config: DataConfig) -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
    return Source([*"0123456789"], {"all": _from_array("digits", pixels, digits.target)})


def _synthetic(config: DataConfig) -> Source:
    classes, count = config.classes or 10, config.samples or _SYNTHETIC_SAMPLES
    pool = np.random.default_rng(0).integers(0, 256, (_SYNTHETIC_POOL, 32, 32, 3), dtype=np.uint8)
    held_out = max(2, round(count * config.val_fraction))
    splits = {
        name: Images(f"synthetic, {name}", positions % len(pool), positions % classes, pool)  # type: ignore[arg-type]
        for name, size in (("train", count), ("val", held_out), ("test", held_out))
        for positions in [np.arange(size)]
    }
    return Source([str(label) for label in range(classes)], splits)


def _folder(config: DataConfig) -> Source:
    if config.root is None:
        raise UserError("data=folder needs data.root=FOLDER, with a subfolder for each class.")
    root = Path(config.root)
    splits = read_folder(root)
    names = sorted({name for classes in splits.values() for name in classes})
    for split, classes in splits.items():
        if "train" in splits and (unknown := sorted(set(classes) - set(splits["train"]))):
            raise UserError(
                f"The {split} split of {root} has classes with no training images: "
                f"{', '.join(unknown)}. Add some, or remove those folders."
            )
    images = {name: labelled(f"{root}, {name}", classes, names) for name, classes in splits.items()}
    return Source(names, images)


def _downloaded(config: DataConfig) -> Source:
    from torchvision import datasets

    kinds = {
        "fashion_mnist": datasets.FashionMNIST,
        "cifar10": datasets.CIFAR10,
        "cifar100": datasets.CIFAR100,
    }
    root = Path(config.root or cache_folder("downloads"))
    try:
        with cores.one_at_a_time(cache_folder("locks") / config.name):
            train, test = (kinds[config.name](root, flag, download=True) for flag in (True, False))
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"{config.name} is not in {root} and could not be downloaded ({error}). "
            "Point data.root at a folder where torchvision keeps it."
        ) from error
    splits = {
        name: _from_array(f"{config.name}, {name}", np.asarray(split.data), split.targets)
        for name, split in (("train", train), ("test", test))
    }
    return Source(list(train.classes), splits)


def _imagenet(config: DataConfig) -> Source:
    from torchvision.datasets import ImageNet

    if config.root is None:
        raise UserError("data=imagenet needs data.root=FOLDER, with the ILSVRC2012 archives.")
    try:
        train, test = (ImageNet(config.root, split) for split in ("train", "val"))
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"ImageNet could not be read from {config.root}: {error} "
            "For plain train/ and val/ folders, add data.name=folder."
        ) from error
    splits = {
        name: Images(f"{config.root}, {name}", [path for path, _ in s.samples], np.array(s.targets))
        for name, s in (("train", train), ("test", test))
    }
    return Source(list(train.wnids), splits)


def open_source(config: DataConfig) -> Source:
    if config.root is not None and config.name in ("digits", "synthetic"):
        raise UserError(f"data.root has no meaning for data={config.name}. Add data=folder.")
    if config.classes is not None and config.name != "synthetic":
        raise UserError("data.classes is for data=synthetic; other data has its own classes.")
    loaders = {"digits": _digits, "synthetic": _synthetic, "folder": _folder, "imagenet": _imagenet}
    return loaders.get(config.name, _downloaded)(config)
