"""proxyless predict"""

import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np

from proxyless_cli import cores
from proxyless_cli.commands.models import open_blueprint, open_model
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.data.augment import Normalizer, to_device
from proxyless_cli.data.dataset import inference_view
from proxyless_cli.data.folder import find_images, report_left_out
from proxyless_cli.data.images import Images
from proxyless_cli.data.pixels import Streamed, UnreadableImagesError
from proxyless_cli.errors import UserError
from proxyless_cli.run_files import PREDICTIONS
from proxyless_cli.storage import replacing
from proxyless_cli.terminal import say, summarize, track
from proxyless_cli.training.compute import Compute
from proxyless_cli.training.scoring import inference

# The summary lists this many images or, if there are more, the commonest classes.
_SHOWN = 10


def _find(given: str | None) -> list[str]:
    if given is None:
        raise UserError("`proxyless predict` needs images=, an image or a folder of them.")
    if Path(given).is_file():
        return [given]
    if not Path(given).is_dir():
        raise UserError(f"images: there is no file or folder {given}.")
    left_out: list[str] = []
    if not (paths := find_images(given, left_out)):
        raise UserError(f"There are no images in {given}.")
    report_left_out(left_out)
    return paths


def _cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"[+-][\d.]+", text) else text


def execute(run: Run) -> None:
    settings = run.settings
    model = open_model(run, open_blueprint(run))
    paths, compute = _find(settings.images), Compute(settings.trainer)
    pixels = Streamed(Images("", paths, np.zeros(len(paths))), inference_view(model.card))
    network, normalize = compute.prepare(model.network), Normalizer(model.card, compute.device)
    size, failures = settings.data.batch_size, dict[str, str]()
    counts, lines = Counter[str](), list[str]()
    with (
        replacing(run.folder / PREDICTIONS) as aside,
        aside.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
        inference(network, compute),
    ):
        table = csv.writer(file)
        table.writerow(["path", "class", "confidence"])
        for start in track(range(0, len(paths), size), "Predicting"):
            batch = paths[start : start + size]
            decoded, _ = pixels.decode(start + np.arange(len(batch)), failures)
            logits = network(normalize(to_device(decoded, compute.device)))
            confidences, labels = logits.float().softmax(dim=1).max(dim=1)
            for path, label, confidence in zip(
                batch, labels.tolist(), confidences.tolist(), strict=True
            ):
                if path not in failures:
                    where, name = shown(Path(path)), model.card.classes[label]
                    table.writerow([_cell(where), _cell(name), f"{confidence:.4f}"])
                    counts[name] += 1
                    lines += [f"{where}: {name}, {confidence:.0%}"] * (len(paths) <= _SHOWN)
            cores.offer()
    if failures:
        say(f"The other images are labelled in {shown(run.folder / PREDICTIONS)}.")
        raise UnreadableImagesError(failures)
    run.finish({"images": len(paths)})
    lines = lines or [f"{name}: {count:,}" for name, count in counts.most_common(_SHOWN)]
    rows = {
        "Images": f"{len(paths):,}",
        "Classes": "\n".join(lines),
        "File": shown(run.folder / PREDICTIONS),
    }
    summarize("Prediction finished", rows)
