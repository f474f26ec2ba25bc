"""Folders of images, one subfolder a class, with or without split folders above those."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from proxyless_cli.data.images import Images
from proxyless_cli.errors import UserError
from proxyless_cli.terminal import say

# HEIC is listed so that it is reported as unreadable, and not passed over as something else.
_IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif png bmp gif webp tif tiff ppm pgm pbm avif heic heif".split()  # noqa: SIM905
)
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}

# Class name to the paths of its images.
Classes = dict[str, list[str]]


def _visible(folder: str | Path) -> list[os.DirEntry]:
    with os.scandir(folder) as entries:
        kept = (e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES)
        return sorted(kept, key=lambda entry: entry.name)


def _walk(folder: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    # A link back to an enclosing folder would never end.
    if (real := os.path.realpath(folder)) in ancestors:
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(entry.path, (*ancestors, real))
        else:
            yield entry.path


def find_images(folder: str | Path, left_out: list[str]) -> list[str]:
    """At any depth. Other visible files are added to `left_out`."""
    images: list[str] = []
    for path in _walk(str(folder), ()):
        (images if path.lower().endswith(_IMAGE_SUFFIXES) else left_out).append(path)
    return images


def report_left_out(paths: list[str]) -> None:
    if paths:
        listed = ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
        say(f"Left out, as not images of a class: {listed}", "yellow")


def plain_name(path: str) -> str:
    """What stays of an image's name when a folder is moved, regrouped or converted."""
    stem = path.rpartition(os.sep)[2].rpartition(".")[0]
    return unicodedata.normalize("NFC", stem).casefold()


def _read_classes(folder: str, left_out: list[str]) -> Classes:
    classes: Classes = {}
    for entry in _visible(folder):
        if entry.is_dir() and (images := find_images(entry.path, left_out)):
            # macOS stores accents decomposed; other systems keep them as typed.
            classes.setdefault(unicodedata.normalize("NFC", entry.name), []).extend(images)
        else:
            left_out.append(entry.path)
    return {name: sorted(classes[name], key=plain_name) for name in sorted(classes)}


def _has_splits(folders: list[os.DirEntry]) -> bool:
    """A class too may be called "train", but it holds images and has classes beside it."""
    named = [folder for folder in folders if folder.name.lower() in _SPLIT_NAMES]
    for folder in named:
        entries = _visible(folder.path)
        loose = sum(entry.name.lower().endswith(_IMAGE_SUFFIXES) for entry in entries)
        if sum(entry.is_dir() for entry in entries) > loose:
            return True
    return len(named) == len(folders)


def read_folder(root: Path) -> dict[str, Classes]:
    """By split: "train", "val" and "test", or "all" for a folder without splits."""
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Say where the images are with data.root=.")
    entries = _visible(root)
    left_out: list[str] = []
    splits: dict[str, Classes] = {}
    if _has_splits([entry for entry in entries if entry.is_dir()]):
        for entry in entries:
            split = _SPLIT_NAMES.get(entry.name.lower()) if entry.is_dir() else None
            if split in splits:
                raise UserError(f"{root} has two folders for the {split} split. Keep one.")
            if split and (classes := _read_classes(entry.path, left_out)):
                splits[split] = classes
            elif not split:
                left_out.append(entry.path)
    elif classes := _read_classes(str(root), left_out):
        splits["all"] = classes
    if not splits:
        raise UserError(
            f"{root} has no class folders with images. Lay it out as CLASS/image.jpg, "
            "or as train/CLASS/image.jpg beside val/ or test/."
        )
    report_left_out(left_out)
    return splits


def labelled(origin: str, classes: Classes, names: list[str]) -> Images:
    """Labels go by name, so a class that one split lacks shifts nothing."""
    positions = {name: label for label, name in enumerate(names)}
    paths = [path for images in classes.values() for path in images]
    counts = [len(images) for images in classes.values()]
    return Images(origin, paths, np.repeat([positions[name] for name in classes], counts))
