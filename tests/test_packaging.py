import os
import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT, TINY, TINY_SPACE


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    plain = [*TINY, "trainer.kernels=false"]
    commands = [
        ["search", "hardware=mobile", *plain],
        [
            "profile",
            "device=cpu",
            *TINY_SPACE,
            "data.resolution=8",
            "device.rounds=1",
            "device.networks=10",
        ],
        ["search", "-m", "lambda2=0.05,0.2,0.8", "hardware=flops", *plain],
        ["report", "run=outputs"],
    ]
    script = (
        "import proxyless_cli.cli as cli, proxyless_cli.conf as conf\n"
        f"assert all(module.__file__.startswith({str(site)!r}) for module in (cli, conf))\n"
        f"assert not any(cli.main(command) for command in {commands!r})"
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert len(list(tmp_path.glob("outputs/**/result.json"))) == 6
