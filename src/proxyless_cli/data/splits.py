"""Training, validation and test images, made by class where the data lacks them."""

import hashlib
from typing import NamedTuple

import numpy as np

from proxyless_cli.config import DataConfig
from proxyless_cli.data.folder import plain_name
from proxyless_cli.data.images import Images
from proxyless_cli.data.sources import Source
from proxyless_cli.errors import UserError


class Splits(NamedTuple):
    train: Images
    val: Images
    test: Images


def _ranks(images: Images, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's place in a shuffle of its class, and that class's size.

    The shuffle goes by a hash of the name, so adding files later does not deal the others anew
    and bring training images into the test split.
    """
    names = map(plain_name if images.array is None else str, images.items)
    hashes = (hashlib.blake2b(ascii((seed, name)).encode(), digest_size=8) for name in names)
    keys = np.frombuffer(b"".join(digest.digest() for digest in hashes), dtype="<u8")
    order = np.lexsort((keys, images.labels))
    sizes = np.bincount(images.labels)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(images)) - (sizes.cumsum() - sizes)[images.labels[order]]
    return ranks, sizes[images.labels]


def hold_out(images: Images, name: str, share: float, seed: int) -> tuple[Images, Images]:
    """Every class keeps an image to train on, and gives one up if it can."""
    ranks, sizes = _ranks(images, seed)
    held = ranks < np.minimum(np.maximum(np.round(sizes * share), 1), sizes - 1)
    rule = f"{name} {share} {seed}"
    rest = images.subset(f"not {rule}", np.flatnonzero(~held))
    return rest, images.subset(rule, np.flatnonzero(held))


def at_most(images: Images, count: int | None, seed: int) -> Images:
    if count is None or count >= len(images):
        return images
    ranks, sizes = _ranks(images, seed)
    return images.subset(f"{count} of", np.sort(np.argsort(ranks / sizes, kind="stable")[:count]))


def make_splits(source: Source, config: DataConfig) -> Splits:
    given, rule = dict(source.splits), (config.val_fraction, config.split_seed)
    if "all" in given:
        given["train"], given["test"] = hold_out(given["all"], "test", *rule)
    elif "train" not in given:
        raise UserError(f"{config.root} has no train folder with images.")
    elif "test" not in given and "val" in given:
        # The only held-out split must stay untouched by the search, whatever it is called.
        given["test"] = given.pop("val")
    elif "test" not in given:
        given["train"], given["test"] = hold_out(given["train"], "test", *rule)
    if "val" not in given:
        given["train"], given["val"] = hold_out(given["train"], "val", *rule)
    if len(source.classes) < 2:
        raise UserError(f"{config.root} has only one class, {source.classes[0]}. Two are needed.")
    if len(given["val"]) < 2 or len(given["train"]) < 2:
        raise UserError(f"{config.root} has too few images. Give at least three for each class.")
    return Splits(
        at_most(given["train"], config.samples, config.split_seed),
        at_most(given["val"], config.samples, config.split_seed),
        given["test"],
    )
