"""Images a second of the input pipeline alone, after its first pass: `product` or `stock`.

The stock side is torchvision's ImageFolder with the same augmentation per image, and two workers.
"""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.harness import Figures, serve, settings_for
from proxyless_cli.data.dataset import open_dataset
from proxyless_cli.training.compute import Compute


def measure(side: str, root: str, resolution: str, batch_size: str) -> Figures:
    settings = settings_for(["data=folder", "trainer.accelerator=cpu"])
    config, size = settings.data, int(resolution)
    config.root, config.resolution, config.batch_size = root, size, int(batch_size)
    dataset = open_dataset(config, size)
    epoch: Callable[[int], Iterable[tuple[torch.Tensor, torch.Tensor]]]
    if side == "product":
        train = dataset.load(Compute(settings.trainer).device, cutout=False).train
        epoch = lambda seed: (train.random((seed,), n) for n in range(train.per_epoch))  # noqa: E731
    else:
        windows = {
            "crop": transforms.RandomResizedCrop(size, (config.min_crop_area, 1)),
            "shift": transforms.RandomCrop(size, size // 8),
        }
        steps = [windows[dataset.augment], transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        transform = transforms.Compose([*steps, transforms.Normalize(config.mean, config.std)])
        folder = datasets.ImageFolder(Path(root, "train"), transform)
        loader = DataLoader(folder, config.batch_size, True, num_workers=2, persistent_workers=True)
        epoch = lambda seed: loader  # noqa: E731
    for seed in range(2):
        started = time.perf_counter()
        images = sum(len(labels) for _, labels in epoch(seed))
    return {"rate": images / (time.perf_counter() - started)}


if __name__ == "__main__":
    serve(measure)
