import os
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import COLOURS, write_images
from PIL import Image

from proxyless_cli.config import DataConfig
from proxyless_cli.data.augment import Augmentation
from proxyless_cli.data.dataset import open_dataset
from proxyless_cli.data.images import Images, View
from proxyless_cli.data.pixels import Streamed, open_pixels
from proxyless_cli.errors import UserError

CPU = torch.device("cpu")


def dataset(root, **settings):
    return open_dataset(DataConfig("folder", str(root), **settings), 16)


def decode(path, size=32, crop_pct=None):
    return Images("", [str(path)], np.zeros(1)).decode(0, View(size, crop_pct))[0].astype(int)


def test_a_plain_folder_is_split_by_class(tmp_path):
    write_images(tmp_path / "d", 50, {"common": (99, 99, 99)})
    write_images(tmp_path / "d", 3, {"rare": (50, 50, 50)})
    write_images(tmp_path / "d", 1, {"single": (30, 30, 30)})
    splits = dataset(tmp_path / "d").splits
    assert [np.bincount(s.labels, minlength=3).tolist() for s in splits] == [
        [41, 1, 1],
        [4, 1, 0],
        [5, 1, 0],
    ]
    assert len({path for split in splits for path in split.items}) == 54


def test_adding_images_brings_no_training_image_into_the_test_split(tmp_path):
    before = dataset(write_images(tmp_path / "d", 60)).splits
    after = dataset(write_images(tmp_path / "d", 20, seed=1)).splits
    assert not set(before.train.items) & set(after.test.items)


@pytest.mark.parametrize("name", ["val", "Valid", "VALIDATION", "test"])
def test_the_only_held_out_folder_is_the_test_split(name, tmp_path):
    write_images(tmp_path / "d" / "Train")
    write_images(tmp_path / "d" / name, 2, {"red": COLOURS["red"]})
    splits = dataset(tmp_path / "d").splits
    assert splits.test.labels.tolist() == [2, 2]
    assert all("Train" in path for path in splits.val.items)


def test_a_class_may_be_called_train(tmp_path):
    root = write_images(tmp_path / "d", colours={"bus": (50, 50, 50), "train": (99, 99, 99)})
    assert dataset(root).card.classes == ("bus", "train")


def test_a_test_class_that_training_lacks_is_named(tmp_path):
    write_images(tmp_path / "d" / "train")
    write_images(tmp_path / "d" / "test", colours={"mauve": (99, 50, 99)})
    with pytest.raises(UserError, match="mauve"):
        dataset(tmp_path / "d")


def test_a_messy_copy_gives_the_same_batches(tmp_path, capsys):
    clean = write_images(tmp_path / "clean", colours=COLOURS | {"rosé wine": (200, 99, 99)})
    messy = shutil.copytree(clean, tmp_path / "messy")
    (messy / "rosé wine").rename(messy / unicodedata.normalize("NFD", "rosé wine"))
    for name in ("__MACOSX/red", ".ipynb_checkpoints", "empty", "blue/day 1/später"):
        (messy / name).mkdir(parents=True)
    for name in (
        "__MACOSX/red/a.png",
        "red/._0-1.png",
        "red/Thumbs.db",
        "red/notes.txt",
        ".DS_Store",
    ):
        (messy / name).write_text("junk")
    (messy / "blue/0-3.png").rename(messy / "blue/day 1/später/0-3.PNG")
    (messy / "green/loop").symlink_to(messy / "green")
    ours, theirs = dataset(messy), dataset(clean)
    assert ours.card == theirs.card
    for left, right in zip(ours.load(CPU, False), theirs.load(CPU, False), strict=True):
        torch.testing.assert_close(left.random((0,), 0), right.random((0,), 0), rtol=0, atol=0)
    reported = capsys.readouterr().out
    assert "notes.txt" in reported
    assert "empty" in reported


def test_unreadable_images_of_every_split_are_listed(tmp_path):
    for split in ("train", "test"):
        write_images(tmp_path / "d" / split)
    (tmp_path / "d/train/red/empty.jpg").touch()
    cut = tmp_path / "d/test/blue/0-0.png"
    cut.write_bytes(cut.read_bytes()[:200])
    with pytest.raises(UserError, match=r"(?s)test/blue/0-0.png.*train/red/empty.jpg"):
        dataset(tmp_path / "d").load(CPU, False)


def test_awkward_files_decode_properly(shared):
    folder = shared / "images"
    assert (
        np.abs(decode(folder / "Landscape_6.jpg") - decode(folder / "Landscape_1.jpg")).mean() < 3
    )
    assert 60 < decode(folder / "basn0g16.png").mean() < 200
    for path in folder.glob("*.*"):
        assert decode(path).std() > 10, path


def test_transparency_becomes_white_and_the_centre_is_cropped(tmp_path):
    image = Image.new("RGBA", (200, 100), (255, 0, 0, 0))
    image.paste((0, 0, 255, 255), (70, 20, 130, 80))
    image.save(tmp_path / "a.png")
    assert decode(tmp_path / "a.png")[0, 0].tolist() == [255, 255, 255]
    assert (decode(tmp_path / "a.png", crop_pct=0.5) == [0, 0, 255]).all()


def test_the_cache_follows_the_files_and_keeps_one_copy(tmp_path, empty_cache, monkeypatch):
    images, view = dataset(write_images(tmp_path / "d")).splits.train, View(8, 1.0)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(
            lambda _: open_pixels(images, view).take(np.arange(3))[0], range(3)
        )
    assert all(np.array_equal(first, other) for other in others)
    Image.new("RGB", (9, 9), "white").save(images.items[0])
    assert open_pixels(images, view).take(np.arange(1))[0].min() == 255
    assert len(list(empty_cache.glob("images/*.u8"))) == 1
    monkeypatch.delattr(Images, "decode")
    assert np.array_equal(open_pixels(images, view).take(np.arange(1, 3))[0], first[1:])


def test_caches_unused_for_a_month_make_way(tmp_path, empty_cache):
    images = dataset(write_images(tmp_path / "d")).splits.train
    for size in (4, 5):
        open_pixels(images, View(size, 1.0))
    for path in empty_cache.glob("images/*.u8"):
        os.utime(path, (0, 0))
    for size in (5, 6):
        open_pixels(images, View(size, 1.0))
    sizes = {path.stat().st_size // len(images) for path in empty_cache.glob("images/*.u8")}
    assert sizes == {3 * size**2 + 4 for size in (5, 6)}


def test_a_full_disk_streams_the_same_pixels(tmp_path, empty_cache, monkeypatch):
    images, view = dataset(write_images(tmp_path / "d")).splits.train, View(8, None)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
        streamed = open_pixels(images, view)
    assert isinstance(streamed, Streamed)
    assert not list(empty_cache.glob("images/*.u8"))
    indices = np.array([7, 2, 9])
    np.testing.assert_equal(streamed.take(indices), open_pixels(images, view).take(indices))


def test_an_epoch_sees_no_image_twice_and_no_batch_of_one(tmp_path):
    data = dataset(write_images(tmp_path / "d", 13), batch_size=4, augment="none", flip=False)
    train = data.load(CPU, False).train
    assert len(data.splits.train) == 33
    seen = torch.cat([train.random((0,), number).images for number in range(train.per_epoch)])
    assert len(seen.flatten(1).unique(dim=0)) == len(seen) == 32


def test_a_shift_moves_whole_pixels_and_may_mirror():
    pixels = torch.randint(256, (64, 16, 16, 3), dtype=torch.uint8)
    moved = Augmentation("shift", True, 1, 0, 16).resample(
        pixels, np.ones(64), np.random.default_rng(0)
    )
    ways = set()
    for source, result in zip(pixels, moved.float().round(), strict=True):
        (way,) = (
            (mirrored, y, x)
            for mirrored, image in enumerate((source, source.flip(1)))
            for y in range(5)
            for x in range(5)
            if torch.equal(image[y : y + 12, x : x + 12].float(), result[2:14, 2:14])
        )
        ways.add(way)
    assert len(ways) > 25


def test_crops_undo_the_squeeze_of_a_wide_image():
    ramp = torch.linspace(0, 255, 64).round().byte()
    pixels = torch.stack(
        [ramp.expand(64, 64), ramp[:, None].expand(64, 64), ramp.expand(64, 64)], 2
    )
    augmentation = Augmentation("crop", False, 0.35, 0, 48)
    crops = augmentation.resample(
        pixels.repeat(50, 1, 1, 1), np.full(50, 2.0), np.random.default_rng(0)
    )
    width, height, _ = (crops.float().amax(dim=(1, 2)) - crops.float().amin(dim=(1, 2))).T
    assert ((2 * width / height).log().abs() < np.log(1.4)).all()


def test_cutout_blanks_one_square():
    images = Augmentation("none", False, 1, 0.5, 16).cut_out(
        torch.ones(200, 3, 16, 16), np.random.default_rng(0)
    )
    blanked = (images == 0).sum(dim=(1, 2, 3)) / 3
    assert (blanked.min(), blanked.max()) == (16, 64)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("cifar10", "CIFAR10"), ("cifar100", "CIFAR100"), ("fashion_mnist", "FashionMNIST")],
)
def test_torchvision_sets_keep_their_own_test_split(name, kind, monkeypatch):
    def stand_in(root, train, download):
        count, colour = 40 if train else 6, () if name == "fashion_mnist" else (3,)
        pixels = np.full((count, 8, 8, *colour), 200 * train, np.uint8)
        return SimpleNamespace(data=pixels, targets=[0, 1] * (count // 2), classes=["a", "b"])

    monkeypatch.setattr(f"torchvision.datasets.{kind}", stand_in)
    _, val, test = open_dataset(DataConfig(name), 8).load(CPU, False)
    assert next(iter(val)).images.min() > 0 > next(iter(test)).images.max()
    assert next(iter(test)).images.shape == (6, 3, 8, 8)
