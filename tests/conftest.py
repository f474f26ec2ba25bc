import pytest
import torch
from helpers import QUICK_PROFILE, ROOT, TINY, run, write_images
from hypothesis import settings

from proxyless_cli.cli import main

settings.register_profile("seeded", deadline=None, derandomize=True, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROXYLESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXYLESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared/data")
    return folder


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail cleanly, and returns its message."""

    def refuse(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 1
        return capsys.readouterr().err

    return refuse


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with photos/, a search of them in s/, and its retraining in r/."""
    folder = tmp_path_factory.mktemp("trained")
    photos = write_images(folder / "photos", count=40)
    run("search", folder / "s", "data=folder", f"data.root={photos}", *TINY, *QUICK_PROFILE)
    run("retrain", folder / "r", f"arch={folder / 's'}", "epochs=10")
    return folder
