"""Decoded images: a memory-mapped cache where the disk has room, else straight from the files."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from PIL import UnidentifiedImageError

from proxyless_cli import cores
from proxyless_cli.data.images import DECODING_ERRORS, Images, View
from proxyless_cli.errors import UserError
from proxyless_cli.storage import cache_folder, fingerprint, replacing
from proxyless_cli.terminal import say, track

_CHUNK = 256
_UNUSED_SECONDS = 30 * 24 * 3600
_MOST_OF_FREE_DISK = 0.8

# uint8 pixels as (image, row, column, RGB), and each image's aspect ratio.
Decoded = tuple[np.ndarray, np.ndarray]


class Pixels(Protocol):
    def take(self, indices: np.ndarray) -> Decoded: ...


class Streamed:
    def __init__(self, images: Images, view: View) -> None:
        self._images, self._view = images, view
        self._workers = torch.get_num_threads()

    def decode(self, indices: np.ndarray, failures: dict[str, str]) -> Decoded:
        """An unreadable image comes out black, and is added to `failures` with the reason."""
        size, positions = self._view.size, indices.tolist()
        pixels: np.ndarray = np.zeros((len(indices), size, size, 3), dtype=np.uint8)
        aspects: np.ndarray = np.ones(len(indices), dtype=np.float32)

        def decode_share(worker: int) -> None:
            for at in range(worker, len(indices), self._workers):
                try:
                    pixels[at], aspects[at] = self._images.decode(positions[at], self._view)
                except DECODING_ERRORS as error:
                    unknown = isinstance(error, UnidentifiedImageError)
                    reason = "damaged, or a format that Pillow lacks" if unknown else str(error)
                    failures[self._images.items[positions[at]]] = reason

        with ThreadPoolExecutor(self._workers) as pool:
            list(pool.map(decode_share, range(self._workers)))
        return pixels, aspects

    def take(self, indices: np.ndarray) -> Decoded:
        failures: dict[str, str] = {}
        decoded = self.decode(indices, failures)
        if failures:
            raise UnreadableImagesError(failures)
        return decoded

    def chunks(self) -> Iterator[Decoded]:
        """Every image in order. Ends by raising for all that cannot be read, not only the first."""
        failures: dict[str, str] = {}
        everything = np.arange(len(self._images))
        for start in track(range(0, len(everything), _CHUNK), "Reading images"):
            yield self.decode(everything[start : start + _CHUNK], failures)
            cores.offer()
        if failures:
            raise UnreadableImagesError(failures)


class UnreadableImagesError(UserError):
    def __init__(self, failures: dict[str, str]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        lines = (f"\n  {path}: {reason}" for path, reason in sorted(self.failures.items()))
        return "These images cannot be read. Fix or remove them:" + "".join(lines)


class _Cached:
    """The file is every image's pixels, then a float32 aspect ratio for each."""

    def __init__(self, path: Path, count: int, size: int) -> None:
        self._pixels = np.asarray(np.memmap(path, np.uint8, "r", shape=(count, size, size, 3)))
        self._aspects = np.fromfile(path, np.float32, count, offset=self._pixels.size)

    def take(self, indices: np.ndarray) -> Decoded:
        return self._pixels[indices], self._aspects[indices]


def _evict_unused(folder: Path) -> None:
    for path in folder.glob("*.u8"):
        # Another run may be removing it too.
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()


def open_pixels(images: Images, view: View) -> Pixels:
    streamed = Streamed(images, view)
    folder, name = cache_folder("images"), fingerprint(images.origin, view)
    path = folder / f"{name}-{images.fingerprint()}.u8"
    length = len(images) * (3 * view.size**2 + 4)
    with cores.one_at_a_time(folder / name):
        if not path.exists() or path.stat().st_size != length:
            for outdated in folder.glob(f"*{name}-*"):
                outdated.unlink()
            _evict_unused(folder)
            if length > _MOST_OF_FREE_DISK * shutil.disk_usage(folder).free:
                say(f"No room in {folder} to cache {length / 1e9:.1f} GB; reading from the files.")
                for _ in streamed.chunks():
                    pass
                return streamed
            with replacing(path) as aside, aside.open("wb") as file:
                aspects = []
                for pixels, chunk_aspects in streamed.chunks():
                    file.write(pixels.data)
                    aspects.append(chunk_aspects)
                file.write(np.concatenate(aspects).data)
        path.touch()
        return _Cached(path, len(images), view.size)


def open_all(requests: list[tuple[Images, View]]) -> list[Pixels]:
    """Several splits, with the unreadable images of them all in one error."""
    opened, failures = [], dict[str, str]()
    for images, view in requests:
        try:
            opened.append(open_pixels(images, view))
        except UnreadableImagesError as error:
            failures |= error.failures
    if failures:
        raise UnreadableImagesError(failures)
    return opened
