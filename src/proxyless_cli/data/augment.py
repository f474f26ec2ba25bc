"""Augmentation of whole batches, on the training device. The random numbers come from the host."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from proxyless_cli.architecture.weights import ModelCard

_MOST_SHIFT = 1 / 8
_MOST_STRETCH = 4 / 3


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return (
        tensor.pin_memory().to(device, non_blocking=True)
        if device.type == "cuda"
        else tensor.to(device)
    )


class Normalizer:
    """(image, row, column, RGB) on a 0 to 255 scale, to the network's channels-last input."""

    def __init__(self, card: ModelCard, device: torch.device) -> None:
        # Repeated along a row, so that the arithmetic runs over long vectors and not triples.
        mean, std = (torch.tensor(values * card.resolution) for values in (card.mean, card.std))
        self._scale, self._offset = (1 / (255 * std)).to(device), (-mean / std).to(device)

    def __call__(self, pixels: Tensor) -> Tensor:
        rows = pixels.flatten(2).float().mul_(self._scale).add_(self._offset)
        return rows.view(pixels.shape).permute(0, 3, 1, 2)


def sample_with_pytorch(pixels: Tensor, lines: np.ndarray) -> Tensor:
    """`lines` holds pixel coordinates, as (image, x or y, step)."""
    x, y = to_device(2 * lines / (pixels.shape[1] - 1) - 1, pixels.device).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=3)
    sampled = functional.grid_sample(pixels.permute(0, 3, 1, 2).float(), grid, align_corners=True)
    return sampled.permute(0, 2, 3, 1).contiguous()


def sample_with_kernel(pixels: Tensor, lines: np.ndarray) -> Tensor:
    from proxyless_cli.ops.kernels.resample import resample

    sampled = torch.empty(len(pixels), lines.shape[2], lines.shape[2], 3)
    resample(pixels.flatten(2).numpy(), lines, sampled.flatten(2).numpy())
    return sampled


@dataclass(frozen=True)
class Augmentation:
    kind: str
    flip: bool
    min_crop_area: float
    cutout: float
    resolution: int

    def _windows(self, aspects: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Centres and half sizes, as (image, x or y), where the whole image spans -1 to 1."""
        count = len(aspects)
        half, centre = np.ones((count, 2)), np.zeros((count, 2))
        if self.kind == "crop":
            area = rng.uniform(self.min_crop_area, 1, count)
            ratio = _MOST_STRETCH ** rng.uniform(-1, 1, count) / aspects
            half = np.sqrt(np.stack([area * ratio, area / ratio], axis=1))
            half /= np.maximum(half.max(axis=1, keepdims=True), 1)
            centre = (1 - half) * rng.uniform(-1, 1, (count, 2))
        elif self.kind == "shift":
            most = round(self.resolution * _MOST_SHIFT)
            centre = rng.integers(-most, most + 1, (count, 2)) * 2 / self.resolution
        if self.flip:
            half[:, 0] *= rng.choice([-1, 1], count)
        return centre, half

    def resample(self, pixels: Tensor, aspects: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Each image's window, bilinearly. Past an edge, the image is mirrored."""
        centre, half = self._windows(aspects, rng)
        steps = (2 * np.arange(self.resolution) + 1) / self.resolution - 1
        mirrored = 1 - np.abs(np.abs(centre[:, :, None] + half[:, :, None] * steps + 1) - 2)
        side = pixels.shape[1]
        lines = (((mirrored + 1) * side - 1) / 2).clip(0, side - 1).astype(np.float32)
        return (sample_with_kernel if pixels.is_cpu else sample_with_pytorch)(pixels, lines)

    def cut_out(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        if not self.cutout:
            return images
        centres = rng.integers(0, self.resolution, (2, len(images), 1)) - 0.5
        inside = np.abs(np.arange(self.resolution) - centres) < self.cutout * self.resolution / 2
        rows, columns = to_device(inside, images.device)
        return images.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], 0)
