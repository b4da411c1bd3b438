"""A damaged Run gives the undamaged result or a refusal that names the file, and a failed command leaves nothing.

`ADE_TEST_DAMAGE_CASES=300` runs more cases than the few that CI does.
"""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ade.errors import Paused
from ade.memory.files import digest_of_folder, listing_of
from ade.orchestrator.runs import Run
from ade.records import events as ev
from tests.support.faults import is_trial_training, unlucky_baseline
from tests.support.runs import history_of, in_process

CASES = int(os.environ.get("ADE_TEST_DAMAGE_CASES", 8))
TRIAL = "L1-P1-T1"
VARIES = {"cost", "reused"}


@pytest.fixture(scope="module")
def finished(quick):
    """It has a winner, which is not yet confirmed."""
    return quick.run(around=unlucky_baseline())


@pytest.fixture(scope="module")
def paused(quick):
    """Its Trial has trained, and is not yet stored."""
    out, unlucky = quick.new_folder(), unlucky_baseline()

    def interrupted(job, run):
        result = unlucky(job, run)
        if is_trial_training(job):
            raise KeyboardInterrupt
        return result

    with pytest.raises(Paused):
        quick.run(out=out, around=interrupted)
    return Run(out)


def weights_of(folder, training):
    return folder / "checkpoints" / history_of(folder).store.need(ev.Trained, training).checkpoint / "model.safetensors"


def zero(path, start, count):
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(len(content[start : start + count])) + content[start + count :])


def results(folder, ade_command):
    """What each command gives, in turn: its exit code, and its result or else its message."""

    def summary():
        return Run(folder).summary.model_dump(exclude=VARIES)

    def printed(out):
        return {key: value for key, value in json.loads(out).items() if key not in VARIES}

    exported = folder.with_name("model")
    for words, result in (
        (["status", "--json"], printed),
        (["show", "baseline/responses/0"], str),
        (["report", "--table", "leaderboard"], str),
        (["report"], lambda _: (folder / "trials" / "baseline" / "report.md").read_text()),
        (["audit"], lambda _: "sound"),
        (["resume"], lambda _: summary()),
        (["confirm"], lambda _: summary()),
        (["export", exported], lambda _: [line for line in listing_of(exported).splitlines() if "README" not in line]),
    ):
        with in_process():
            code, out, error = ade_command(words[0], folder, *words[1:])
        yield " ".join(map(str, words[:2])), code, out + error if code else result(out)


@pytest.fixture(scope="module")
def undamaged():
    return {}


def damage(folder, dice):
    """Each kind of file is as likely as any other, however many there are of it."""
    kinds = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.stat().st_size:
            kinds.setdefault(path.relative_to(folder).parts[0].partition(".")[0], []).append(path)
    derived = [path for name in ("report", "summary", "trials", "memory", "tables") for path in kinds.pop(name, ())]
    path = dice.choice(dice.choice([*kinds.values(), derived]))
    size, how = path.stat().st_size, dice.choice(("deleted", "cut short", "zeroed"))
    if how == "deleted":
        path.unlink()
    elif how == "cut short":
        os.truncate(path, dice.randrange(size))
    else:
        zero(path, dice.randrange(size), dice.choice((1, 8, 512, 40_000)))
    return path, how


@pytest.mark.parametrize("seed", range(CASES))
def test_one_damaged_file_never_gives_another_number(
    seed, finished, paused, undamaged, quick, ade_command, tmp_path_factory, monkeypatch
):
    run = (finished, paused)[seed % 2]
    if run not in undamaged:
        undamaged[run] = cache, _ = tmp_path_factory.mktemp("warm"), []
        monkeypatch.setenv("ADE_CACHE", str(cache))
        undamaged[run][1].extend(results(quick.copy(run), ade_command))
    cache, expected = undamaged[run]
    assert [code for _, code, _ in expected] == [0] * len(expected)
    monkeypatch.setenv("ADE_CACHE", str(cache))
    cached, folder = set(listing_of(cache).splitlines()), quick.copy(run)
    path, how = damage(folder, random.Random(seed))
    named = path.parent.name if path.parent.parent.name == "checkpoints" else path.name
    for (name, code, got), (_, _, due) in zip(results(folder, ade_command), expected, strict=True):
        assert named in got.replace("\n", "") if code else got == due, f"{name}, with {path} {how}: {got}"
        if code and name == "resume":
            break
    assert set(listing_of(cache).splitlines()) == cached
    shutil.rmtree(folder.parent)


def test_damaged_weights_are_refused_and_do_not_reach_a_copy_through_the_cache(finished, quick, ade_command):
    damaged, copy, alone = (quick.copy(finished) for _ in range(3))
    weights = weights_of(damaged, history_of(damaged).training("baseline"))
    zero(weights, 100_000, 40_000)
    with in_process():
        code, _, error = ade_command("confirm", damaged)
        Run(copy).confirm()
    with in_process(lambda job, run: run(job)):  # With a cache of its own.
        Run(alone).confirm()
    assert (code, str(weights) in error) == (1, True)
    assert Run(copy).summary.confirmation == Run(alone).summary.confirmation


def test_without_its_blobs_a_run_fails_its_audit_also_in_a_pipe_and_keeps_its_reports(finished, quick, ade_command):
    folder = quick.copy(finished)
    shutil.rmtree(folder / "blobs")
    before = digest_of_folder(folder / "trials"), (folder / "report.html").read_bytes()
    assert ade_command("report", folder)[0] == 1
    assert (digest_of_folder(folder / "trials"), (folder / "report.html").read_bytes()) == before
    reader, writer = os.pipe()
    os.close(reader)
    audit = subprocess.run([Path(sys.executable).with_name("ade"), "audit", folder], stdout=writer, check=False)
    os.close(writer)
    assert audit.returncode == 1


def test_an_export_to_a_full_disk_leaves_nothing_and_can_be_repeated(finished, ade_command, tmp_path, monkeypatch):
    copy, target = shutil.copyfile, tmp_path / "my models" / "best"

    def until_full(source, destination):
        copy(source, destination)
        if source.suffix == ".safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", until_full)
        code, _, error = ade_command("export", finished.folder, target)
    assert (code, list(tmp_path.iterdir())) == (1, [])
    assert "No space left on device. Nothing was left there." in error
    assert ade_command("export", finished.folder, target)[0] == 0


def test_a_file_managers_litter_does_not_block_an_export(finished, quick, tmp_path):
    folder = quick.copy(finished)
    weights_of(folder, history_of(folder).training(TRIAL)).with_name(".DS_Store").write_text("Bud1")
    assert (Run(folder).export(tmp_path / "model"), Run(folder).audit()) == (TRIAL, [])
    assert not (tmp_path / "model" / ".DS_Store").exists()


def test_an_empty_database_is_called_damaged(tmp_path, ade_command):
    (tmp_path / "run.db").touch()
    error = ade_command("status", tmp_path)[2]
    assert ("is empty or damaged" in error, "Upgrade" in error) == (True, False)


def test_a_printed_command_quotes_its_path(paused, tmp_path, ade_command):
    folder = shutil.copytree(paused.folder, tmp_path / "my run")
    assert f"ade resume '{folder}'" in ade_command("status", folder)[1]
    assert f"ade resume '{folder}'" in ade_command("confirm", folder)[2]


def test_a_second_dry_run_keeps_the_users_files(quick, ade_command, tmp_path):
    words = ("run", *quick.flags, "--dry-run", "--out", tmp_path / "dry")
    with in_process():
        assert ade_command(*words)[0] == 0
        (notes := tmp_path / "dry.dry-run" / "notes.txt").write_text("Mine.")
        assert ade_command(*words)[0] == 0
    assert notes.read_text() == "Mine."
