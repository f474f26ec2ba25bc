import subprocess
import sys
import time

import pytest
from helpers import COMMAND, QUICK_PROFILE, TINY, read, read_metrics, run, signalling_plugin

from proxyless_cli import cores
from proxyless_cli.cli import main
from proxyless_cli.training.learner import Learner


def test_a_sweep_warms_up_once_and_matches_separate_runs(tmp_path, capsys, refusal):
    arguments = [*TINY, "hardware=mobile"]
    run("search", "sweep", *arguments, "-m", "lambda2=0,5", "seed=3")
    assert capsys.readouterr().out.count("warm-up 1/1") == 1
    run("search", "single", *arguments, "lambda2=5", "seed=3")
    job, single = tmp_path / "sweep" / "1", tmp_path / "single"
    assert read_metrics(job) == read_metrics(single)
    assert read(job / "result.json")["finalists"] == read(single / "result.json")["finalists"]
    assert "holds a sweep" in refusal("search", *arguments, "-m", "lambda2=1,2", "out=sweep")

    run("retrain", "retrained", "arch=sweep", "epochs=1")
    for number in "01":
        folders = tmp_path / "sweep" / number, tmp_path / "retrained" / number
        assert len({(folder / "architecture.json").read_bytes() for folder in folders}) == 1


def test_jobs_whose_warm_ups_differ_do_not_share(capsys):
    run(
        "search",
        "sweep",
        *TINY,
        "hardware=none",
        "-m",
        "seed=0,1",
        "algorithm=gradient,reinforce,darts",
    )
    assert capsys.readouterr().out.count("warm-up 1/1") == 4


def test_parallel_jobs_profile_once_and_warm_up_once(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    arguments = ["search", "-m", "lambda2=0,5", *TINY, *QUICK_PROFILE, *launcher, "out=sweep"]
    subprocess.run([*COMMAND, *arguments], check=True)
    logs = "".join(path.read_text() for path in tmp_path.glob("sweep/*/run.log"))
    assert [logs.count(text) for text in ("Profiling", "warm-up 1/1", "Search finished")] == [
        1,
        1,
        2,
    ]
    subprocess.run([*COMMAND, "search", "lambda2=5", *TINY, "out=single"], check=True)
    assert read_metrics(tmp_path / "single") == read_metrics(tmp_path / "sweep" / "1")


TRAINER = """
import pathlib, time
from proxyless_cli import cores
with cores.sharing(), open("steps", "ab", buffering=0) as steps:
    while not pathlib.Path("stop").exists():
        steps.write(b".")
        time.sleep(0.01)
        cores.offer()
"""


def test_other_runs_pause_while_one_times(tmp_path):
    steps = tmp_path / "steps"

    def wait_for_more_than(count):
        deadline = time.monotonic() + 60
        while not steps.exists() or steps.stat().st_size <= count:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with subprocess.Popen([sys.executable, "-c", TRAINER]):
        try:
            wait_for_more_than(0)
            with cores.sharing(), cores.alone():
                paused_at = steps.stat().st_size
                time.sleep(0.3)
                assert steps.stat().st_size == paused_at
            wait_for_more_than(paused_at)
        finally:
            (tmp_path / "stop").touch()


def test_a_sweep_typed_again_continues(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Learner, "step", Learner.step)
    arguments = ["search", "-m", "seed=0,1", *TINY, "hardware=mobile"]
    assert main([*arguments, "out=whole"]) == 0
    arguments += [signalling_plugin("SIGINT", 24 + 12), "out=sweep"]
    assert main(arguments) == 130
    capsys.readouterr()
    assert main(arguments) == 0
    printed = capsys.readouterr().out
    assert (printed.count("finished already"), printed.count("warm-up 1/1")) == (1, 0)
    assert read_metrics(tmp_path / "sweep" / "1") == read_metrics(tmp_path / "whole" / "1")


def test_a_preempted_slurm_job_resumes(tmp_path):
    """submitit's local executor gives the same signal as Slurm, and starts the job again."""
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    arguments = [*TINY, "hardware=mobile"]
    launcher = ["-m", "hydra/launcher=submitit_local", signalling_plugin("SIGUSR2", 20)]
    subprocess.run([*COMMAND, "search", *arguments, *launcher, "out=sweep"], check=True)
    log = (tmp_path / "sweep" / "0" / "run.log").read_text()
    assert [log.count(text) for text in ("proxyless search", "search 1/2")] == [2, 1]
    run("search", "whole", *arguments)
    assert read_metrics(tmp_path / "sweep" / "0") == read_metrics(tmp_path / "whole")
