"""The adb path, against a scripted adb. No daemon and no phone take part."""

import json
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SHORT, TINY_DATA, TINY_SPACE, needs_litert, put_on_path, read, run

from proxyless_cli.runtimes import timing
from proxyless_cli.runtimes.phone import median_ms

pytestmark = needs_litert
SPACE = [*TINY_SPACE, "space.kernels=[3]", "data.resolution=8"]
PHONE = ["device=mobile", "device.benchmark=it's a tool", "device.rounds=2", "device.networks=10"]


def script(devices=None, **events):
    devices = {"A1": "device"} if devices is None else devices
    Path("script.json").write_text(json.dumps({"devices": devices, **events}))


def timings():
    return [line for line in Path("calls").read_text().splitlines() if "--graph" in line]


@pytest.fixture(autouse=True)
def adb(monkeypatch, empty_cache):
    put_on_path(monkeypatch, "adb", sys.executable, "-IS", ROOT / "tests" / "scripted_adb.py")
    monkeypatch.setattr(timing, "REST_SECONDS", 0)
    Path("it's a tool").write_text("benchmark_model")
    script()


@pytest.mark.parametrize(
    ("line", "ms"),
    [
        ("count=50 first=9 curr=8 min=1 max=99 avg=25.5 std=3 p5=2 median=20 p95=90", 0.02),
        ("count=50 first=9 curr=8 min=1 max=9999999 avg=1.2e+06 std=3", 1200),
        ("count=50 curr=431(all same)", 0.431),
        ("Failed to apply the delegate", None),
    ],
)
def test_each_form_of_the_statistics_is_read(line, ms):
    assert median_ms(f"INFO: count=1 curr=77777\r\nINFO: {line}\r\n") == ms


@pytest.mark.parametrize(
    ("devices", "arguments", "message"),
    [
        ({}, [], "finds no phone"),
        ({"A1": "device", "B2": "device"}, [], "several devices: A1, B2"),
        ({"A1": "unauthorized"}, [], "allow USB debugging"),
        ({"A1": "no permissions (missing udev rules?); see [url]"}, [], "lacks permission"),
        ({"A1": "device"}, ["device.serial=C3"], "no device with serial C3, only: A1"),
        ({"A1": "device"}, ["device.benchmark=null"], "needs the benchmark key"),
    ],
)
def test_a_phone_that_cannot_be_used_is_explained(devices, arguments, message, refusal):
    script(devices)
    assert message in refusal("profile", *PHONE, *arguments)


def test_the_chosen_phone_is_profiled_on_the_chosen_cores_and_left_clean(tmp_path, capsys):
    script({"A1": "device", "B2": "device"})
    chosen = ["device.serial=B2", "device.threads=2", "device.cores=[4,5]"]
    assert run("profile", "p", *PHONE, *SPACE, *chosen)["drift_pct"] == 0
    assert all(t.startswith("B2 shell taskset 30 ") and "threads=2" in t for t in timings())
    device = read(tmp_path / "p" / "profile.json")["device"]
    assert (device["name"], device["runtime"], device["cores"]) == ("Pixel 8", "LiteRT", [4, 5])
    assert "B2" not in (tmp_path / "p" / "profile.json").read_text()
    assert "hardware.serial=B2" in capsys.readouterr().out
    assert not list(tmp_path.glob("phone/data/local/tmp/*"))


def test_a_profile_continues_after_a_disconnect(tmp_path, refusal, monkeypatch):
    run("profile", "whole", *PHONE, *SPACE)
    whole = len(timings())
    script(unplugged_after=whole + 35)
    assert "same command continues" in refusal("profile", *PHONE, *SPACE, "out=p")
    script()
    run("profile", "p", *PHONE, *SPACE)
    assert len(timings()) - whole - 35 <= whole - 25
    assert read(tmp_path / "p" / "profile.json") == read(tmp_path / "whole" / "profile.json")
    assert not list(tmp_path.glob("phone/data/local/tmp/*"))


def test_a_hot_spell_and_a_hang_leave_no_trace_in_the_profile(tmp_path, capsys):
    run("profile", "steady", *PHONE, *SPACE)
    first = len(timings())
    script(hangs=[first + 6], hot=list(range(first + 12, first + 36)))
    run("profile", "p", *PHONE, *SPACE, "device.timeout_seconds=2")
    printed = capsys.readouterr().out
    assert "no answer within" in printed
    assert "100% slower" in printed
    assert read(tmp_path / "p" / "profile.json") == read(tmp_path / "steady" / "profile.json")


def test_a_search_measures_on_the_phone_and_later_commands_do_not_need_it():
    phone = ["hardware=mobile", "hardware.benchmark=it's a tool"]
    quick = ["hardware.rounds=1", "hardware.networks=10", "algorithm=random"]
    search = run("search", "s", *SPACE, *TINY_DATA, *SHORT, *phone, *quick)
    assert search["measured_ms"] > 0
    before = len(timings())
    retrain = run("retrain", "r", "arch=s", "epochs=1")
    assert (retrain["predicted_ms"], retrain["measured_ms"]) == (search["predicted_ms"], None)
    assert run("export", "e", "model=r")["file"] == "model.tflite"
    assert len(timings()) == before
    assert run("export", "timed", "model=r", phone[1])["measured_ms"] > 0


def test_a_model_trained_for_a_phone_is_exported_without_it():
    phone = ["hardware=mobile", "hardware.benchmark=it's a tool", "hardware.precision=int8"]
    run("retrain", "r", "arch=mobilenet_v2", "width=0.1", *TINY_DATA, "epochs=1", *phone)
    script({})
    result = run("export", "e", "model=r")
    assert (result["file"], result["precision"], result["measured_ms"]) == (
        "model.tflite",
        "int8",
        None,
    )
