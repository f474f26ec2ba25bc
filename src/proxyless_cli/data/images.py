"""Lists of images, and decoding one to upright RGB."""

import contextlib
import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 300_000_000
# Pillow's own limit is lower than what phones now take. `_open` applies ours.
Image.MAX_IMAGE_PIXELS = None

DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError)


class View(NamedTuple):
    """How an image becomes a square: its central `crop_pct`, or all of it if that is None."""

    size: int
    crop_pct: float | None


@dataclass(frozen=True)
class Images:
    """Labelled images: file paths, or positions in `array`. `origin` names where they are from."""

    origin: str
    items: Sequence
    labels: np.ndarray
    array: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, name: str, indices: np.ndarray) -> Self:
        items = [self.items[index] for index in indices.tolist()]
        origin = f"{self.origin}, {name}"
        return replace(self, origin=origin, items=items, labels=self.labels[indices])

    def joined(self, other: Self) -> Self:
        assert self.array is other.array
        origin, items = f"{self.origin} and {other.origin}", [*self.items, *other.items]
        return replace(
            self, origin=origin, items=items, labels=np.append(self.labels, other.labels)
        )

    def _open(self, index: int) -> Image.Image:
        if self.array is not None:
            return Image.fromarray(self.array[self.items[index]])
        image = Image.open(self.items[index])
        if image.width * image.height > MAX_PIXELS:
            image.close()
            raise ValueError(f"more than the limit of {MAX_PIXELS:,} pixels")
        return image

    def short_side(self, index: int) -> int:
        with self._open(index) as image:
            return min(image.size)

    def fingerprint(self, portable: bool = False) -> str:
        """Changes when an image does. A `portable` one survives copying the files elsewhere."""
        digest = hashlib.sha256(self.labels.tobytes())
        for item in self.items:
            if self.array is not None:
                digest.update(self.array[item].tobytes())
                continue
            # A missing file is reported when it is decoded.
            with contextlib.suppress(OSError):
                status = os.stat(item)  # noqa: PTH116 - Path objects triple the time
                place = () if portable else (item, status.st_mtime_ns, status.st_ctime_ns)
                digest.update(ascii((item.rpartition(os.sep)[2], status.st_size, place)).encode())
        return digest.hexdigest()[:20]

    def decode(self, index: int, view: View) -> tuple[np.ndarray, float]:
        """Square uint8 RGB pixels, and the upright image's width over its height."""
        with self._open(index) as stored:
            # JPEGs decode much faster at reduced size. Twice what is needed keeps the detail.
            needed = 2 * math.ceil(view.size / (view.crop_pct or 1))
            stored.draft(None, (needed, needed))
            ImageOps.exif_transpose(stored, in_place=True)
            image = _to_rgb(stored)
            width, height = image.size
            box = None
            if view.crop_pct is not None:
                side = min(width, height) * view.crop_pct
                box = (
                    (width - side) / 2,
                    (height - side) / 2,
                    (width + side) / 2,
                    (height + side) / 2,
                )
            square = image.resize((view.size, view.size), Image.Resampling.BILINEAR, box)
            return np.asarray(square), width / height


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        # Pillow's conversion clips to 255, which would turn nearly everything white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit samples have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
