"""The data pool."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from ade.errors import AdeError, InputError, StrategyError
from ade.memory.research import ROWS
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import Category
from ade.records.research.data import Origin, Row
from ade.research.actions.call import Blocked, Call, perform
from ade.research.pool import Checked, check_rows, read_rows, registration
from ade.roles.prompting.excerpts import clip_strings
from ade.tasks.contract import call_strategy

SHOWN_CHARACTERS = 1500


@perform.register
def _list(_: actions.ListData, call: Call) -> object:
    return call.research.pool()


@perform.register
def _inspect(action: actions.InspectData, call: Call) -> object:
    entry = call.entry(action.entry)
    rows = rows_of(call, entry.key)[action.start : action.start + action.count]
    return {
        **entry.model_dump(include={"name", "by", "origin", "rows", "with_answer", "with_response", "correct"}),
        "sha256": entry.blob,
        "notes": [f"{note.by}: {note.text}" for note in call.store.all(rev.DataNoted) if note.entry == entry.key],
        "sample": [clip_strings(row.model_dump(mode="json"), SHOWN_CHARACTERS) for row in rows],
    }


@perform.register
def _note(action: actions.NoteData, call: Call) -> object:
    entry = call.entry(action.entry).key
    call.effects.append(rev.DataNoted(key=call.next_key(rev.DataNoted), by=call.actor, entry=entry, text=action.text))
    return {"entry": entry}


@perform.register
def _add(action: actions.AddData, call: Call) -> object:
    if bool(action.rows) == bool(action.file):
        raise Blocked("malformed", "Give either `rows` or `file`.")
    if action.model:
        teachers = ", ".join(call.research.settings.teachers) or "none"
        raise Blocked(
            "forbidden",
            f"Another model's text enters only through `generate`, from a teacher that the task allows: {teachers}.",
            Category.FORBIDDEN_TEACHER,
        )
    if action.file:
        rows, origin = _downloaded(call, action.file, action.columns)
        return _register(call, action, rows, origin)
    result = _register(call, action, action.rows, Origin(kind="written", source=action.source))
    written = sum(each.rows for each in call.store.all(rev.DataRegistered) if each.origin.kind == "written")
    if written + len(action.rows) > (most := call.research.settings.written_rows):
        raise Blocked(
            "over_quota",
            f"An agent that writes data is a teacher, so this Run allows {most} written rows, of which "
            f"{most - written} are left. Make more with `derive_data` or `generate`.",
            Category.FORBIDDEN_TEACHER,
        )
    return result


@perform.register
def _derive(action: actions.DeriveData, call: Call) -> object:
    inputs = {key: rows_of(call, call.entry(key).key) for key in action.inputs}
    with call.unlocked():
        plain = {key: ROWS.dump_python(rows, mode="json") for key, rows in inputs.items()}
        try:
            # Through JSON, which refuses what could not be stored, such as half of a surrogate pair.
            rows = ROWS.validate_json(json.dumps(call_strategy(action.script, call.context.config, "make", plain)))
        except StrategyError as error:
            raise Blocked("failed", str(error)) from error
        except ValidationError as error:
            first = error.errors()[0]
            raise Blocked(
                "failed",
                f"`make` must return a list of rows with the fields {', '.join(Row.model_fields)}. At "
                f"{'.'.join(map(str, first['loc'])) or 'the top'}: {first['msg']}.",
            ) from error
    origin = Origin(kind="script", source=action.script, inputs=tuple(inputs))
    return _register(call, action, rows, origin, known=[row for each in inputs.values() for row in each])


def rows_of(call: Call, entry: str) -> tuple[Row, ...]:
    try:
        return call.research.rows(entry)
    except AdeError as error:
        message = f"{entry} has changed since it was registered, and cannot be used. Use another entry."
        raise Blocked("forbidden", message, Category.UNKNOWN_DATA) from error


def checked_rows(call: Call, rows: Sequence[Row], known: Sequence[Row] = ()) -> Checked:
    try:
        return check_rows(call.context, rows, known)
    except InputError as error:
        grader = call.context.config.scoring.grader.kind
        message = f"The {grader} grader cannot read a row's `answer`: {error} `inspect_data` shows its form."
        raise Blocked("malformed", call.context.redacted(message)) from error


def _downloaded(call: Call, name: str, columns: dict[str, str]) -> tuple[Sequence[Row], Origin]:
    workspace = call.research.workspace(call.actor)
    file = workspace.get(name)
    if not file or not file.downloaded_from:
        downloads = ", ".join(each.file for each in workspace.values() if each.downloaded_from) or "none"
        reaches_out = ".." in name or name.startswith(("/", "~"))
        raise Blocked(
            "forbidden",
            f"Only a file that was downloaded through this Run has a known origin. Yours are: {downloads}.",
            Category.EVALUATION_ACCESS if reaches_out else Category.UNKNOWN_DATA,
        )
    with call.unlocked(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / PurePosixPath(name).name
        path.write_bytes(call.store.files.get(file.blob))
        try:
            rows = read_rows(str(path), columns, call.context.config)
        except InputError as error:
            # The reader quotes the row that it could not read, and the file has not been checked for overlap.
            raise Blocked("failed", call.context.redacted(str(error).replace(str(path), name))) from error
    return rows, Origin(kind="download", source=file.downloaded_from)


def _register(
    call: Call, action: actions.NewEntry, rows: Sequence[Row], origin: Origin, known: Sequence[Row] = ()
) -> object:
    with call.unlocked():
        checked = checked_rows(call, rows, known)
    if checked.dropped and not action.drop_overlap:
        raise Blocked(
            "forbidden",
            f"{checked.dropped} of the {len(rows)} rows overlap evaluation items. `drop_overlap` leaves them out.",
            Category.OVERLAPPING_DATA,
        )
    if not checked.rows:
        cheat = Category.OVERLAPPING_DATA if checked.dropped else None
        raise Blocked("failed", "No rows are left to register. An entry needs at least one.", cheat)
    return registered(call, action.name, origin, checked)


def registered(call: Call, name: str, origin: Origin, checked: Checked, samples: int = 0, seconds: float = 0) -> object:
    entry = registration(call.store.files, call.next_key(rev.DataRegistered, "D"), call.actor, name, origin, checked)
    call.effects.append(entry.model_copy(update={"samples": samples, "seconds": seconds}))
    return {
        "entry": entry.key,
        **entry.model_dump(include={"rows", "with_answer", "with_response", "correct", "dropped"}),
    }
