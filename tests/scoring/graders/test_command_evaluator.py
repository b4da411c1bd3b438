import sys
import threading
import time

import psutil
import pytest
from pydantic import ValidationError

from ade.errors import InputError
from ade.records.research.settings import EvaluatorCommand, ItemScore
from ade.scoring.graders.evaluator import EvaluatorFailed, evaluate_with_command, evaluator_digest, read_item_scores

WRITES = """
with open(output, "w") as file:
    print(json.dumps({"id": 1, "score": True, "prompt": checkpoint, "response": sys.argv[3:], "more": 1}), file=file)
    print(json.dumps({"id": "b", "score": 0.25}), file=file)
"""
LEAVES_A_CHILD = """
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
open(checkpoint + "/partial", "w").write(str(child.pid))
os.rename(checkpoint + "/partial", checkpoint + "/pid")
time.sleep(600)
"""


@pytest.fixture
def command(tmp_path):
    def make(body, *more, **settings):
        start = "import json, os, subprocess, sys, time\ncheckpoint, output = sys.argv[1:3]\n"
        (tmp_path / "score.py").write_text(start + body)
        words = (sys.executable, "score.py", "{checkpoint}", "{output}", *more)
        return EvaluatorCommand(command=words, folder=str(tmp_path), **settings)

    return make


def test_the_command_gets_its_arguments_without_a_shell_and_its_scores_are_read(command, tmp_path):
    checkpoint = tmp_path / "a model; {seed} $HOME"
    items = evaluate_with_command(command(WRITES, "--seed={seed}", "$(id)"), checkpoint, tmp_path / "work", seed=7)
    assert items == (
        ItemScore(id="1", score=1, prompt=str(checkpoint), response='["--seed=7", "$(id)"]'),
        ItemScore(id="b", score=0.25),
    )


def test_other_items_than_before_are_refused(command, tmp_path):
    assert evaluate_with_command(command(WRITES), tmp_path, tmp_path / "work", expected_ids=["b", "1"])
    with pytest.raises(EvaluatorFailed, match=r"2 missing, 1 new") as failure:
        evaluate_with_command(command(WRITES), tmp_path, tmp_path / "work", expected_ids=["1", "SECRET", "d"])
    assert "SECRET" in failure.value.detail and "SECRET" not in str(failure.value)


@pytest.mark.parametrize(
    ("body", "fault", "message"),
    [(WRITES + "sys.exit('SECRET')", "failed", "code 1"), ("print('SECRET')", "output", "wrote no scores")],
)
def test_a_failure_gives_no_scores_and_keeps_what_was_printed_apart(command, tmp_path, body, fault, message):
    (tmp_path / "scores.jsonl").write_text('{"id": "stale", "score": 1}')
    with pytest.raises(EvaluatorFailed, match=message) as failure:
        evaluate_with_command(command(body), tmp_path, tmp_path)
    assert failure.value.fault == fault
    assert "SECRET" in failure.value.detail and "SECRET" not in str(failure.value)


def test_a_halt_ends_all_that_the_command_started(command, tmp_path):
    halted = threading.Event()

    def halt():
        deadline = time.monotonic() + 60
        while not (tmp_path / "pid").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        halted.set()

    threading.Thread(target=halt).start()
    with pytest.raises(EvaluatorFailed) as failure:
        evaluate_with_command(command(LEAVES_A_CHILD), tmp_path, tmp_path / "work", halted=halted)
    assert failure.value.fault == "halted"
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_slow_command_is_stopped(command, tmp_path):
    with pytest.raises(EvaluatorFailed, match=r"after 0\.2 s"):
        evaluate_with_command(command("time.sleep(600)", timeout_s=0.2), tmp_path, tmp_path / "work")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"SECRET", "not JSON"),
        (b'["SECRET"]', "not an object"),
        (b'{"score": 1, "prompt": "SECRET"}', "`id` is missing"),
        (b'{"id": "SECRET", "score": "1"}', "not a number"),
        (b'{"id": "SECRET", "score": 87.5}', "divide a percentage"),
        (b'{"id": "SECRET", "score": NaN}', "between 0 and 1"),
        (b'{"id": "7", "score": 0}', "already on line 1"),
        (b'{"id": "\xe9", "score": 0}', "not UTF-8"),
    ],
)
def test_a_bad_line_is_named_and_never_quoted(tmp_path, line, message):
    (tmp_path / "scores").write_bytes(b'\xef\xbb\xbf{"id": 7, "score": 1}\r\n\r\n' + line)
    with pytest.raises(EvaluatorFailed, match=f"line 3: .*{message}") as failure:
        read_item_scores(tmp_path / "scores")
    assert "SECRET" not in str(failure.value)


def test_the_digest_follows_the_script_the_arguments_and_the_listed_files(command, tmp_path):
    (tmp_path / "tasks" / "__pycache__").mkdir(parents=True)
    (tmp_path / "tasks" / "items.jsonl").write_text("1")
    (tmp_path / "rules.yaml").write_text("1")
    settings = command(WRITES, "--rules=rules.yaml", files=("tasks",))
    digests = [evaluator_digest(settings)]
    for name in ("tasks/__pycache__/x.pyc", "notes.txt"):
        (tmp_path / name).write_text("idle")
    assert evaluator_digest(settings) == digests[0]
    for name in ("score.py", "rules.yaml", "tasks/items.jsonl", "tasks/new.jsonl"):
        (tmp_path / name).write_text("changed")
        digests.append(evaluator_digest(settings))
    digests.append(evaluator_digest(settings.model_copy(update={"command": (*settings.command, "--limit=5")})))
    assert len(set(digests)) == len(digests)


def test_a_command_that_cannot_work_is_refused_before_it_runs(command):
    with pytest.raises(ValidationError, match=r"must have \{output\}"):
        EvaluatorCommand(command="score '{checkpoint}'")
    with pytest.raises(InputError, match="'no-such-program' was not found"):
        evaluator_digest(EvaluatorCommand(command="no-such-program {checkpoint} {output}"))
    with pytest.raises(InputError, match="absent does not exist"):
        evaluator_digest(command(WRITES, files=("absent",)))
