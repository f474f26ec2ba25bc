import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, put_on_path

from proxyless_cli.commands.completion import completions

SET_UP = {
    "bash": (["--norc", "-i"], 'eval "$(proxyless completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload compinit; compinit -u -D; eval "$(proxyless completion zsh)"'),
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("proxyless re", ["retrain", "report"]),
        ("proxyless search bud", ["budget_ms="]),
        ("proxyless retrain bud", []),
        ("proxyless search seed=1 hardware=m", ["hardware=mobile"]),
        ("proxyless export format=", ["format=onnx", "format=litert", "format=torch"]),
        ("proxyless search trainer.kernels=f", ["trainer.kernels=false"]),
        ("proxyless search data.root=", []),
    ],
)
def test_words_are_completed(line, expected):
    assert completions(line) == expected


@pytest.mark.parametrize("shell", SET_UP)
def test_tab_works_in_a_real_shell(shell, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    put_on_path(monkeypatch, "proxyless", *COMMAND)
    Path("photos").mkdir()
    flags, set_up = SET_UP[shell]
    ours, theirs = pty.openpty()
    # Ctrl-A goes back to the start of the line, so that it is echoed and not run.
    keys = f"{set_up}\nproxyless sea\thardware=mo\tdata.roo\tph\t\x01echo >line \nexit\n"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = os.environ | {"TERM": "xterm", "HISTFILE": "history"}
    with subprocess.Popen([shell, *flags], env=environment, start_new_session=True, **streams) as p:
        os.write(ours, keys.encode())
        p.wait(120)
    typed = Path("line").read_text()
    assert typed.rstrip("/\n") == "proxyless search hardware=mobile data.root=photos"
