import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from ade.cli.main import ALLOCATIONS_PER_COLLECTION, main

pytest_plugins = ["tests.servers.llama"]

gc.set_threshold(ALLOCATIONS_PER_COLLECTION)

settings.register_profile("ade", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("ade")


@pytest.fixture(scope="session")
def shared_data():
    """Public test data, kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no shared/data folder beside the checkout")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _cache_of_shared_fixtures(tmp_path_factory):
    """Runs that several tests share train their baseline once, and never touch the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADE_CACHE", str(tmp_path_factory.mktemp("shared-cache")))
        yield


@pytest.fixture(autouse=True)
def scratch_cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ADE_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def installed():
    """Skips a test whose heavy engine is not installed, except in CI."""
    from ade.engine.engines import ENVIRONMENTS

    def need(name):
        if lacking := ENVIRONMENTS[name].lacks(on_gpu=False):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(lacking[0])

    return need


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    """Starts small, real Runs: see `tests.support.runs.Quick`."""
    from tests.support.runs import Quick

    return Quick(tmp_path_factory.mktemp("quick"))


@pytest.fixture(scope="session")
def sound_run(quick):
    """An undisturbed Run of the built-in researcher. Tests share it, so those that change it take `quick.copy`."""
    from tests.support.runs import SOUND

    return quick.run(**SOUND)


@pytest.fixture
def ade_command(capsys):
    """Calls the command line in this process, and returns its exit code, stdout and stderr."""

    def call(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def lab(quick):
    """Starts small, real open Runs: see `tests.support.research.QuickResearch`."""
    from tests.support.research import QuickResearch

    return QuickResearch(quick)


@pytest.fixture(scope="session")
def open_run(lab):
    """An undisturbed open Run of the built-in researcher, which tests share as they do `sound_run`."""
    return lab.run(research={"workers": 5, "default_recipe": True}, confirm={"enabled": True})


@pytest.fixture(scope="session")
def trl_environment():
    """For a process that imports the real TRL, which `make peer` installs apart."""
    peer = Path(__file__).parents[1] / ".venv" / "peer"
    if not (peer / "trl").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("TRL is not installed: make peer")
    return os.environ | {"PYTHONPATH": str(peer), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="session")
def office(tmp_path_factory):
    """Starts small, real Runs on episodes: see `tests.support.episodes.QuickOffice`."""
    from tests.support.episodes import QuickOffice

    return QuickOffice(tmp_path_factory.mktemp("office"))
