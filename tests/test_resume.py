import os
import signal

import pytest
import torch
from helpers import TINY, TINY_DATA, read_metrics, run, write_images

from proxyless_cli.cli import main
from proxyless_cli.training.learner import Learner

SEARCH = ["search", *TINY, "hardware=mobile", "budget_ms=0.09"]
RETRAIN = ["retrain", "arch=mobilenet_v2", "width=0.1", *TINY_DATA, "epochs=2", "hardware=none"]


def at_step(monkeypatch, number, action):
    """Calls `action(learner)` once, before that weight step."""
    original, calls = Learner.step, iter(range(10**6))

    def step(self, *arguments):
        if next(calls) == number:
            action(self)
        return original(self, *arguments)

    monkeypatch.setattr(Learner, "step", step)


def interrupted(monkeypatch, number, arguments, signal_number=signal.SIGINT):
    at_step(monkeypatch, number, lambda _: os.kill(os.getpid(), signal_number))
    assert main([*arguments, "out=stopped"]) == 130


@pytest.mark.parametrize(
    ("arguments", "number", "signal_number"),
    [
        (SEARCH, 3, signal.SIGINT),
        (SEARCH, 13, signal.SIGTERM),
        ([*SEARCH, "algorithm=reinforce", "optimizer=adamw"], 15, signal.SIGINT),
        (RETRAIN, 10, signal.SIGTERM),
    ],
)
def test_a_resumed_run_ends_bit_for_bit_like_an_unbroken_one(
    arguments, number, signal_number, tmp_path, monkeypatch, capsys
):
    command = arguments[0]
    run(command, "whole", *arguments[1:])
    interrupted(monkeypatch, number, arguments, signal_number)
    assert f"proxyless {command} resume=stopped" in capsys.readouterr().out
    assert main([command, "resume=stopped"]) == 0
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    torch.testing.assert_close(
        *(
            torch.load(f / "checkpoint.pt")["task"]["learner" if command == "search" else "network"]
            for f in (whole, stopped)
        ),
        rtol=0,
        atol=0,
    )
    assert read_metrics(whole) == read_metrics(stopped)
    assert (whole / "architecture.json").read_bytes() == (
        stopped / "architecture.json"
    ).read_bytes()


def test_changes_since_the_checkpoint_are_refused_by_name(tmp_path, monkeypatch, refusal):
    photos = write_images(tmp_path / "photos")
    interrupted(monkeypatch, 1, [*SEARCH, "data=folder", "data.root=photos"])
    assert "resume=stopped" in refusal(*SEARCH, "out=stopped")
    assert "differ: epochs" in refusal("search", "resume=stopped", "epochs=9")
    assert "proxyless search" in refusal("retrain", "resume=stopped")
    write_images(photos, 2, seed=1)
    assert "the training images" in refusal("search", "resume=stopped")


def test_a_damaged_checkpoint_is_refused(tmp_path, monkeypatch, refusal):
    interrupted(monkeypatch, 1, SEARCH)
    path = tmp_path / "stopped" / "checkpoint.pt"
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)
    assert "damaged" in refusal("search", "resume=stopped")


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(monkeypatch, refusal):
    at_step(
        monkeypatch, 10, lambda learner: next(learner.network.parameters()).data.fill_(torch.nan)
    )
    assert "NaN" in refusal(*SEARCH, "trainer.checkpoint_seconds=0", "out=s")
    assert torch.load("s/checkpoint.pt")["done"] == {"warm-up": 8, "search": 2}
    assert main(["search", "resume=s"]) == 0


def test_a_signal_during_the_last_checkpoint_of_a_phase_stops_the_run(monkeypatch):
    def save(*arguments, original=torch.save):
        os.kill(os.getpid(), signal.SIGTERM)
        original(*arguments)

    monkeypatch.setattr(torch, "save", save)
    assert main([*RETRAIN, "out=r"]) == 130
    assert torch.load("r/checkpoint.pt")["done"]
