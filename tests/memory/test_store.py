import gzip
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import product

import pytest

from ade.errors import AdeError, InputError
from ade.memory.store import DATABASE, FORMAT, Store
from ade.orchestrator.runs import open_run
from ade.records.events import PlanAbandoned, ViewShown
from ade.records.views import CoordinatorView
from tests.support.runs import history_of, result_of


def event(key, reason="None."):
    return PlanAbandoned(key=str(key), reason=reason)


def execute(store, script):
    with closing(sqlite3.connect(store.folder / DATABASE)) as database:
        database.executescript(script)


def flipped(content, place, mask):
    return content[:place] + bytes([content[place] ^ mask]) + content[place + 1 :]


@pytest.fixture
def store(tmp_path):
    made = Store.create(tmp_path, event(1))
    made.append(event(2, "'); DROP TABLE events; -- \x00 ü\n"))
    made.append(event(3))
    return made


def test_events_come_back_in_order_and_unchanged(store):
    assert Store.open(store.folder).log == store.log
    assert [entry.event.key for entry in store.log] == ["1", "2", "3"]


def test_an_event_is_committed_once(store):
    with pytest.raises(AdeError, match="never rewritten"):
        store.append(event(3, "Another."))
    assert Store.open(store.folder).need(PlanAbandoned, "3") == event(3)


def test_a_writer_that_has_fallen_behind_cannot_fork_the_log(store):
    stale = Store.open(store.folder)
    store.append(event(4))
    with pytest.raises(AdeError):
        stale.append(event(5))
    assert Store.open(store.folder).log == store.log


def test_threads_append_to_one_chain(store):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(store.append, map(event, range(4, 24))))
    assert len(Store.open(store.folder).log) == 23


@pytest.mark.parametrize("statement", ["UPDATE events SET body = replace(body, 'None', 'Some')", "DELETE FROM events"])
def test_the_database_refuses_a_change_and_one_that_is_forced_shows(store, statement):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute(store, f"{statement} WHERE seq = 1")
    execute(store, f"DROP TRIGGER never_updated; DROP TRIGGER never_deleted; {statement} WHERE seq = 1")
    with pytest.raises(AdeError, match="changed after it was stored"):
        Store.open(store.folder)


def test_an_unknown_format_is_refused(store):
    execute(store, f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(InputError, match=f"format {FORMAT + 1}.*Upgrade"):
        Store.open(store.folder)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / DATABASE).write_text("Some notes. " * 100)
    with pytest.raises(AdeError, match=DATABASE):
        Store.open(tmp_path)


def test_a_blob_is_stored_once_and_checked_when_read(store):
    digest = store.files.put("evidence")
    assert store.files.put(b"evidence") == digest
    assert store.files.get(digest) == b"evidence"
    (path,) = store.files.blobs.rglob("*.gz")
    path.write_bytes(gzip.compress(b"better evidence"))
    with pytest.raises(AdeError, match="changed after it was stored"):
        store.files.get(digest)


def test_a_moved_run_is_the_same_run(quick, sound_run, tmp_path):
    moved = open_run(quick.copy(sound_run).rename(tmp_path / "mailed to a colleague"))
    assert result_of(moved.folder) == result_of(sound_run.folder)
    assert moved.audit() == []
    assert str(sound_run.folder).encode() not in (moved.folder / DATABASE).read_bytes()


def test_an_earlier_memory_version_stays_as_the_coordinator_read_it(sound_run):
    history = history_of(sound_run.folder)
    assert {trial for lesson in history.run_memory(0).lessons for trial in lesson.trials} == {"baseline"}
    for version, plan in enumerate(("L1-P1", "L1-P2")):
        shown = history.store.files.get(history.store.need(ViewShown, f"{plan}/plan").blob)
        assert CoordinatorView.model_validate_json(shown).memory == history.run_memory(version)


def test_several_events_are_committed_together_or_not_at_all(store):
    with pytest.raises(AdeError):
        store.append_all([event(4), event(4)])
    store.append_all([event(5), event(6)])
    assert Store.open(store.folder).keys(PlanAbandoned) == store.keys(PlanAbandoned) == ["1", "2", "3", "5", "6"]


def test_a_reader_catches_up_with_the_owner(store):
    reader = Store.open(store.folder)
    store.append(event(4))
    assert (reader.catch_up(), reader.catch_up()) == (True, False)
    assert reader.log == store.log


def test_no_byte_of_a_blob_can_change_unnoticed(store):
    digest = store.files.put("evidence, and the same evidence again")
    (path,) = store.files.blobs.rglob("*.gz")
    sound = path.read_bytes()
    assert gzip.decompress(sound) == store.files.get(digest)
    for place, mask in product(range(len(sound)), (1, 16, 128)):
        path.write_bytes(flipped(sound, place, mask))
        with pytest.raises(AdeError, match=path.name):
            store.files.get(digest)


@pytest.mark.parametrize("sealed", [True, False])
def test_a_changed_byte_of_the_database_is_named_or_changes_no_event(store, sealed):
    """Without the seal, which a kill leaves out, a byte that belongs to no event may go unnoticed."""
    if sealed:
        store.seal()
    path = store.folder / DATABASE
    sound = path.read_bytes()
    written = [place for place, byte in enumerate(sound) if byte]
    for place in (*written[::3], *range(0, len(sound), 211)):
        path.write_bytes(flipped(sound, place, 1))
        try:
            faults = list((opened := Store.open(store.folder)).faults())
        except AdeError as error:
            faults = [str(error)]
        if faults:
            assert str(path) in faults[0]
        else:
            assert not sealed
            assert opened.log == store.log


def test_the_seal_shows_a_lost_last_event(store):
    store.seal()
    execute(store, "DROP TRIGGER never_deleted; DELETE FROM events WHERE seq = 3")
    with pytest.raises(AdeError, match="was changed after the Run stopped"):
        Store.open(store.folder)


def test_an_event_of_another_version_is_explained(store, tmp_path_factory):
    later = replace(store.log[0], body='{"key": "1", "reason": "None.", "novelty": 1}')
    with pytest.raises(InputError, match=r"novelty.*version of ADE"):
        Store.create(tmp_path_factory.mktemp("later"), later).need(PlanAbandoned, "1")
