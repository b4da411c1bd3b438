"""A Run that a released version stored opens, whole, in this one."""

import json
import tarfile
from pathlib import Path

import pytest

import ade
from ade.memory.store import FORMAT, Store

KINDS = ("reward", "fork", "model-agents", "selection-math", "curriculum-math", "algorithm-math", "open")


@pytest.fixture(scope="module", params=range(1, FORMAT + 1), ids="format-{}".format)
def runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def as_far_as(old, new):
    """`new`, without the fields that were added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_read_audited_reported_and_exported(runs, kind, ade_command, tmp_path):
    folder = runs / kind
    stored = json.loads((folder / "summary.json").read_text())
    del stored["verdict"]  # Its wording may change.
    assert as_far_as(stored, json.loads(ade_command("status", folder, "--json")[1])) == stored
    assert all(entry.event.key == entry.key for entry in Store.open(folder).log)
    assert ade.open_run(folder).audit() == []

    reports = {path.relative_to(folder) for path in (*folder.rglob("report.md"), *folder.rglob("strategy.py"))}
    for path in reports:
        (folder / path).unlink()
    assert ade_command("report", folder)[0] == 0
    assert all((folder / path).stat().st_size for path in (*reports, "report.html"))

    scored = stored["research"]["experiments"] if stored["research"] else stored["trials"]
    assert scored
    for each in scored:
        assert each["id"] in ade_command("show", folder, each["id"])[1]
    assert ade_command("export", folder, tmp_path / "model")[0] == 0
    assert (tmp_path / "model" / "model.safetensors").exists()


def test_its_model_calls_are_shown(runs, ade_command):
    assert "deliver" in ade_command("show", runs / "model-agents", "L1-P1-T1", "--calls")[1]


def test_a_confirmed_run_keeps_its_verdict_and_its_interval(tmp_path, ade_command):
    """A short `selection-math` Run of commit 29859da, without its weights."""
    with tarfile.open(Path(__file__).with_name("format-1-confirmed.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    stored = json.loads((tmp_path / "summary.json").read_text())["confirmation"]
    summary = json.loads(ade_command("status", tmp_path, "--json")[1])

    assert (stored["verdict"], as_far_as(stored, summary["confirmation"])) == ("confirmed", stored)
    assert summary["verdict"].startswith("Confirmed")
