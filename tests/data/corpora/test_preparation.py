"""`ade prepare` on copies in the publishers' layouts, and what a Run then finds."""

import gzip
import json
import os
from collections import Counter

import pytest

import ade
from ade.data.corpora import code_sets, math_sets
from ade.data.corpora.sources import Reader
from ade.data.readers.files import DataFile
from ade.errors import InputError
from ade.orchestrator.configuration import Layer, configure
from ade.records.recipe import SandboxSettings
from ade.scoring.graders.code import CodeGrader
from ade.tasks.run_data import run_data

DOUBLES = "```python\nprint(2 * int(input()))\n```"
KNOWS_THE_EXAMPLE = "```python\nprint(2)\n```"
LEAST = "class Solution:\n    def least(self, nums: List[int], k: int):\n        return tuple(nsmallest({}, nums))"


def found(task_name, profile="paper"):
    task = ade.find_task(task_name)
    return run_data(task, configure(task, [Layer.of_key("--profile", "profile", profile)]), notes=[])


def kinds(problems):
    return Counter((each.subject, each.level) for each in problems)


def reader(**copies):
    return Reader({name.replace("_", "-"): [str(path)] for name, path in copies.items()}, announce=lambda _: None)


def test_math_s_mirrors_math_500_and_training_holds_neither(copies, ade_command):
    code, printed, _ = ade_command(*copies.command("reward-math"))
    data = found("curriculum-math")
    assert code == 0
    assert len(data.training.problems) == 3072
    assert kinds(data.in_loop) == kinds(data.held_out["math-500"])
    assert list(data.held_out) == ["math-500", "aime-2024", "aime-2025", "hmmt"]
    texts = [each.text for each in (*data.training.problems, *data.in_loop, *data.held_out["math-500"])]
    assert len(set(texts)) == len(texts)
    assert all(each.text == f"Sum {each.answer}." for each in data.training.problems)
    assert [data.held_out[name][1].answer for name in ("aime-2024", "aime-2025")] == ["21", "71"]
    assert "repeat an evaluation problem (row 3851)" in printed
    assert "no final answer (row 3852)" in printed
    dry = json.loads(
        ade_command(
            "run",
            "--task",
            "reward-math",
            "--profile",
            "gpu",
            "--dry-run",
            "--json",
            "--out",
            copies.files["math"].with_name("run"),
        )[1]
    )
    assert {"use": "in-loop", "name": "math-s", "rows": 50, "samples": 3} in dry["inputs"]
    assert not any("ade prepare" in lack for lack in dry["lacks"])


def test_the_draw_follows_the_seed_and_not_the_order_of_the_rows(copies, ade_command, tmp_path):
    backwards = {"math": copies.write(tmp_path / "math.jsonl", copies.rows["math"][::-1])}
    commands = [copies.command("reward-math"), copies.command("reward-math", backwards)]
    first, same, other = (
        json.loads(ade_command(*words, "--json")[1])["sets"] for words in (*commands, [*commands[0], "--seed", 1])
    )
    assert first == same
    assert [name for name in first if first[name] != other[name]] == ["train", "math-s"]


def test_the_pool_is_proportional_and_repeats_no_evaluation_problem(copies, ade_command):
    assert ade_command(*copies.command("selection-math"))[0] == 0
    data = found("selection-math")
    pool = data.training.trajectories
    assert Counter(each.domain for each in pool) == {"math": 3072, "code": 576, "science": 192}
    assert len({each.id for each in pool}) == 3840
    assert "AIME 24/1." not in {each.prompt for each in pool}
    assert pool[0].response == "<think>\nHm.\n</think>\n\nSo."
    assert [each.text for each in data.in_loop] == [f"AIME 24/{number}." for number in range(3)]
    assert list(data.held_out) == ["aime-2025", "hmmt", "math-500", "math-s"]
    assert found("selection-math", "gpu").in_loop == data.held_out["math-s"]


def test_each_coding_benchmark_is_graded_by_its_own_tests(copies, ade_command):
    code, printed, _ = ade_command(*copies.command("selection-code"))
    data = found("selection-code")
    assert code == 0
    assert [each.id for each in data.in_loop] == ["atcoder-last-early", "leetcode-2727"]
    assert {name: [each.id for each in problems] for name, problems in data.held_out.items()} == {
        "livecodebench-late": ["atcoder-first-late", "atcoder-large"],
        "humaneval-plus": ["HumanEval/32", "HumanEval/0"],
        "codeforces": ["1/A", "1/B"],
        "codeelo": ["2A", "2B"],
    }
    assert "largest tests of some livecodebench problems; see --tests-mb (line 4)" in printed
    problems = {each.id: each for problems in (data.in_loop, *data.held_out.values()) for each in problems}
    assert not any("SPOILER" in each.text or "42" in each.text for each in problems.values())
    programs = ["atcoder-last-early", "atcoder-first-late", "atcoder-large", "1/A"]
    right = [*((name, DOUBLES) for name in [*programs, "2A"]), ("leetcode-2727", LEAST.format("k"))]
    wrong = [*((name, KNOWS_THE_EXAMPLE) for name in programs), ("leetcode-2727", LEAST.format(1)), ("2A", "print(3)")]
    right.append(("HumanEval/32", "def root(xs): return -0.5"))
    wrong.append(("HumanEval/32", "def root(xs): return -9.0"))
    with CodeGrader(SandboxSettings()) as grader:
        grades = [grader.explain(problems[name], response) for name, response in (*right, *wrong)]
    assert [grade.correct for grade in grades] == [True] * len(right) + [False] * len(wrong), grades


def test_a_pickle_that_would_run_code_is_refused_unrun(copies, ade_command, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    row = copies.contest_row("a", "2024-01-01", private_test_cases=copies.packed(Hostile()))
    file = copies.write(tmp_path / "test.jsonl", [row])
    code, _, error = ade_command(*copies.command("selection-code", {"livecodebench": file}))
    assert (code, (tmp_path / "ran").exists()) == (2, False)
    assert f"{file}, line 1, field 'private_test_cases'" in error


@pytest.mark.parametrize(
    ("source", "name", "content", "cause"),
    [
        ("hmmt", "a.jsonl", '{"problem": "1?", "answer": 1}\n{"problem": "2?"}\n', "line 2, field 'answer'"),
        ("hmmt", "a.jsonl", '{"problem": "1?", "answer": 1}\n{"problem": "2', "line 2: Invalid JSON"),
        ("hmmt", "a.parquet", "PAR1 and no more", "cut off or damaged"),
        ("hmmt", "a.jsonl", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("math", "a.csv", "problem,solution,type,level\nOne?,\\boxed{1},Algebra,Level 1\n", "MATH-S needs"),
        ("hmmt", "a.jsonl", None, "no such file"),
    ],
)
def test_a_bad_copy_is_named_and_nothing_is_written(copies, ade_command, tmp_path, source, name, content, cause):
    if content:
        (tmp_path / name).write_text(content)
    code, _, error = ade_command(*copies.command("reward-math", {source: tmp_path / name}))
    assert (code, cause in error) == (2, True), error
    with pytest.raises(InputError, match="Run `ade prepare --task curriculum-math`"):
        found("curriculum-math")


def test_a_failure_keeps_what_was_prepared_and_an_edit_is_noticed(copies, ade_command):
    ade_command(*copies.command("reward-math"))
    code, _, error = ade_command(*copies.command("reward-math"), "--from", "hmt=x")
    assert (code, "Did you mean 'hmmt'?" in error) == (2, True)
    assert ade_command(*copies.command("reward-math", {"math": copies.files["hmmt"]}))[0] == 2
    assert len(found("reward-math").in_loop) == 50
    file = ade.find_task("reward-math").profiles["paper"].prepared.folder / "hmmt.jsonl"
    file.write_text(file.read_text().replace("HMMT", "Easier"))
    with pytest.raises(InputError, match=r"hmmt\.jsonl is not as it was prepared"):
        found("reward-math")


def test_with_no_copy_the_hub_is_asked_for_each_source(copies, ade_command, monkeypatch):
    sources, asked = ade.find_task("reward-math").profiles["paper"].prepared.corpus.sources, []

    def download(address, notes):
        asked.append(address)
        return [DataFile(address, copies.files[next(each.name for each in sources if address.startswith(each.hub))])]

    monkeypatch.setattr("ade.data.corpora.sources.files_of", download)
    assert ade_command("prepare", "--task", "reward-math", "--profile", "paper")[0] == 0
    assert len(asked) == len(sources)
    assert "hf:HuggingFaceH4/MATH-500/test.jsonl" in asked


def test_the_real_math_500_keeps_its_answers_subjects_and_levels(shared_data):
    file = shared_data / "math500" / "test.jsonl"
    problems = math_sets.math_500(reader(math_500=file))
    assert [each.answer for each in problems] == [json.loads(line)["answer"].strip() for line in file.open()]
    assert len(kinds(problems)) == 35


def test_the_real_humaneval_passes_in_the_layout_that_humaneval_plus_shares(shared_data):
    file = shared_data / "humaneval" / "HumanEval.jsonl.gz"
    problems = code_sets.humaneval_plus(reader(humaneval_plus=file))
    with gzip.open(file) as lines:
        solutions = [f"```python\n{row['prompt']}{row['canonical_solution']}```" for row in map(json.loads, lines)]
    with CodeGrader(SandboxSettings()) as grader:
        assert all(grade.correct for grade in grader.grade(list(zip(problems, solutions, strict=True))[::8]))
    assert len(problems) == 164
