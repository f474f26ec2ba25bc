import sys

import pytest
from helpers import QUICK_PROFILE, TINY, write_images

from benchmarks import quality, quality_runs, steps


def test_fronts_are_read_in_log_latency():
    front = [(1.0, 80.0), (4.0, 90.0)]
    assert quality.latency_at(front, 85) == pytest.approx(2)
    assert quality.latency_at(front, 91) is None


def test_the_quality_benchmark_runs_and_resumes(tmp_path, monkeypatch, capsys):
    write_images(tmp_path / "tiny")
    rival = {"rival": ["arch=mobilenet_v2", "width=0.1", "data.resolution=8"]}
    suite = quality_runs.Suite(
        ["data=folder"], rival, [9.0], [*TINY, *QUICK_PROFILE], ["epochs=1"], ["rival"], 1
    )
    monkeypatch.setitem(quality.SUITES, "tiny", suite)
    monkeypatch.setattr(sys, "argv", ["quality", "tiny", "--data", "."])
    for retrainings in (3, 0):
        quality.main()
        printed = capsys.readouterr()
        assert printed.err.count("Retraining finished") == retrainings
        assert all(name in printed.out for name in ("| rival |", "searched for 9.0", "random for"))
    assert (tmp_path / "outputs/quality/tiny/front.png").exists()


def test_the_stock_baseline_runs_no_tuned_kernel(monkeypatch):
    monkeypatch.delattr("proxyless_cli.ops.kernels.functions.fused")
    size = ["data.resolution=8", "data.batch_size=4"]
    assert steps.measure("stock", "search", "1", *size)["rate"] > 0
    with pytest.raises(ImportError):
        steps.measure("product", "search", "1", *size)
