"""The docs against the product. Run this file to rewrite docs/config.md."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import MISSING

import pytest
from helpers import COLOURS, QUICK_PROFILE, ROOT, TINY_DATA, run, write_images
from PIL import Image

from proxyless_cli.cli import main
from proxyless_cli.commands.catalog import COMMANDS, GROUPS, all_keys, options_of
from proxyless_cli.runtimes.formats import LiteRt

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTRODUCTION = """# Config reference

Type settings as `KEY=VALUE`, and choose a group's option as `GROUP=OPTION`. An option's YAML file
may change the defaults below; `--cfg job` prints what a command would use. Your own options and
experiments go in `DIR/GROUP/NAME.yaml`, with `--config-dir DIR`. `profile` takes the `hardware`
keys as `device.KEY`.
"""


def default_of(item):
    default = item.default_factory() if item.default is MISSING else item.default
    if default == "???":
        return ""
    return f"`{'null' if default is None else str(default).lower()}`"


def config_reference():
    def users(key):
        return ", ".join(name for name, command in COMMANDS.items() if command.takes(key))

    lines = [INTRODUCTION, "## Groups\n\n| Group | Options | Commands |\n|---|---|---|"]
    lines += [
        f"| `{g}` | {', '.join(options_of(g))} | {users(g)} |" for g in GROUPS if options_of(g)
    ]
    lines.append("\n## Keys\n\n| Key | Default | Meaning |\n|---|---|---|")
    for key, item in all_keys():
        if key not in GROUPS and not key.startswith("device."):
            options = item.metadata["options"]
            meaning = item.metadata["description"] + (f" ({', '.join(options)})" if options else "")
            lines.append(f"| `{key}` | {default_of(item)} | {meaning} |")
    return "\n".join(lines) + "\n"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_config_reference_is_current():
    assert (ROOT / "docs" / "config.md").read_text(encoding="utf-8") == config_reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def commands_of(page):
    if page.name == "Makefile":
        demo = re.findall(r"\t\$\(BIN\)/proxyless (.*\$\(DEMO\).*)", page.read_text())
        return [line.replace("$(DEMO)", "demo").split() for line in demo]
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("proxyless ")]


@pytest.mark.parametrize(
    "page", [*filter(commands_of, PAGES), ROOT / "Makefile"], ids=lambda page: page.name
)
def test_the_commands_of_a_page_run_at_a_small_size(page, tmp_path):
    write_images(tmp_path / "photos")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    space = [
        "space.widths=[8,16]",
        "space.depths=[1,2]",
        "space.strides=[2,2]",
        "space.kernels=[3]",
    ]
    smaller = {
        "profile": [*space, "data.resolution=8", "device.rounds=1", "device.networks=10"],
        "search": [
            *space,
            *TINY_DATA,
            *QUICK_PROFILE,
            "data.batch_size=8",
            "epochs=1",
            "warmup_epochs=0",
        ],
        "retrain": [*TINY_DATA, "epochs=1"],
        "evaluate": ["data.resolution=8"],
    }
    assert commands_of(page)
    for command, *arguments in commands_of(page):
        if "litert" in str(arguments) and not LiteRt.is_installed():
            continue
        # A folder's default space would download its backbones.
        offline = ["space=small"] * (command == "search" and "data=folder" in arguments)
        assert main([command, *arguments, *offline, *smaller.get(command, [])]) == 0


def test_the_application_example_names_the_class(trained):
    run("export", "runs/e", f"model={trained / 'r'}", "hardware=none")
    Image.new("RGB", (60, 40), COLOURS["green"]).save("photo.jpg")
    (script,) = blocks(ROOT / "docs" / "export.md", "python")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "green\n"


def test_the_example_space_is_searched(tmp_path):
    (tmp_path / "conf" / "space").mkdir(parents=True)
    (tmp_path / "conf/space/mine.yaml").write_text(*blocks(ROOT / "docs" / "spaces.md", "yaml"))
    result = run(
        "search", "s", "--config-dir", "conf", "space=mine", "algorithm=random", "hardware=none"
    )
    assert result["candidates"][1] == ["k3e2", "k3e4", "k5e2", "k5e4", "skip"]
    assert len(result["candidates"]) == 8


if __name__ == "__main__":
    (ROOT / "docs" / "config.md").write_text(config_reference(), encoding="utf-8")
