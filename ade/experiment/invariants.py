"""What must hold of any Run's folder: every stored file matches its hash, and one configuration was in force."""

import json
import re
from collections.abc import Iterator

from ade.data.overlap.quotes import named_strings
from ade.errors import AdeError
from ade.memory.history import History
from ade.memory.store import Store
from ade.records import events as ev

BLOB_FIELDS = {"blob", "binding", "rollouts", "correct", "passed", "responses", "exchanges", "arguments", "answer"}
DIGEST = re.compile(r"[0-9a-f]{64}")


def damaged_files(history: History) -> Iterator[str]:
    store, files = history.store, history.store.files
    try:
        yield from store.faults()
    except AdeError as error:
        yield str(error)
    named = (pair for entry in store.log for pair in named_strings(json.loads(entry.body)))
    blobs = [digest for field, digest in named if field in BLOB_FIELDS and DIGEST.fullmatch(digest)]
    for digest in dict.fromkeys((*blobs, *files.digests())):
        try:
            files.get(digest)
        except AdeError as error:
            yield str(error)
    kept = {each.checkpoint for each in store.all(ev.Trained) if not store.has(ev.CheckpointPruned, each.key)}
    for digest in sorted(kept | set(files.checkpoint_digests())):
        try:
            yield from (f"{path} was changed after it was stored." for path in files.changed_in_checkpoint(digest))
        except (AdeError, OSError) as error:
            if not _pruned_meanwhile(history, digest):
                yield str(error)


def _pruned_meanwhile(history: History, digest: str) -> bool:
    """A live Run may be audited."""
    now = Store.open(history.store.folder)
    return all(now.has(ev.CheckpointPruned, each.key) for each in now.all(ev.Trained) if each.checkpoint == digest)


def one_configuration(history: History) -> Iterator[str]:
    in_force = None
    for entry in history.store.entries(ev.RunStarted, ev.Configured, ev.Forked, ev.TrialFrozen):
        event = entry.event
        if isinstance(event, ev.Configured) and any(each.seq < entry.seq for each in history.store.entries(ev.Trained)):
            yield "Settings were chosen after training had begun."
        if isinstance(event, ev.RunStarted | ev.Configured | ev.Forked):
            if entry.digest_of("config") != (in_force := event.config_digest):
                yield "The stored configuration is not the one that was hashed at the start."
        elif isinstance(event, ev.TrialFrozen) and event.config_digest != in_force:
            yield f"{event.key} ran under another configuration than the Run began with."
