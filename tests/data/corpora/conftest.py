"""Small copies of the public data sets, in their publishers' layouts."""

import base64
import json
import pickle
import zlib
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

SUBJECTS = ["Algebra", "Counting & Probability", "Geometry", "Intermediate Algebra", "Number Theory", "Prealgebra"]
KINDS = [(subject, level) for subject in [*SUBJECTS, "Precalculus"] for level in range(1, 6)]
DOMAINS = {"math": 3200, "code": 600, "biology": 50, "chemistry": 50, "physics": 100, "puzzle": 40}
ROOT_TEST = """def _poly(xs, x):
    return sum(each * x**power for power, each in enumerate(xs))

def check(candidate):
    for inp in [[[1, 2]]]:
        assert _poly(*candidate(*inp), inp) <= 0.0001
"""


def cases(*pairs, kind="stdin"):
    return json.dumps([{"input": given, "output": wanted, "testtype": kind} for given, wanted in pairs])


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def contest_row(name, day, **columns):
    return {
        "question_title": name,
        "question_content": f"Double the number, in {name}.",
        "platform": "atcoder",
        "question_id": name,
        "contest_id": "abc1",
        "contest_date": f"{day}T00:00:00",
        "starter_code": "",
        "difficulty": "easy",
        "public_test_cases": cases(("1\n", "2\n")),
        "private_test_cases": packed(cases(("21\n", "42\n"))),
        "metadata": "{}",
        **columns,
    }


def codeforces_row(name, **columns):
    return {
        "id": name,
        "description": f"Double the number, in {name}.",
        "input_format": "A number.",
        "output_format": "Its double.",
        "interaction_format": None,
        "note": None,
        "editorial": "SPOILER",
        "examples": [{"input": "1", "output": "2"}],
        "official_tests": [{"input": "21\r\n", "output": "42\r\n"}],
        "generated_checker": None,
        "input_mode": "stdio",
        **columns,
    }


def published():
    leetcode = {
        "platform": "leetcode",
        "starter_code": "class Solution:\n    def least(self, nums: List[int], k: int) -> List[int]:\n        ",
        "public_test_cases": cases(("[3, 1, 2]\n1", "[1]"), kind="functional"),
        "private_test_cases": packed(cases(("[5, 9, 4]\n2", "[4, 5]"), kind="functional")),
        "metadata": '{"func_name": "least"}',
    }
    elo = {"input": "A number.", "output": "Its double.", "interaction": None, "note": None, "examples": [["1", "2"]]}
    solved = [(number, *KINDS[number % len(KINDS)]) for number in range(3850)]
    return {
        "math.parquet": [
            {"problem": f"Sum {n}.", "level": f"Level {level}", "solution": f"$\\boxed{{{n}}}$", "type": subject}
            for n, subject, level in solved
        ]
        + [
            {"problem": "Test 3.", "level": "Level 1", "solution": "$\\boxed{3}$", "type": "Algebra"},
            {"problem": "Prove it.", "level": "Level ?", "solution": "Plain.", "type": "Geometry"},
        ],
        "math-500.jsonl": [
            {"problem": f"Test {n}.", "solution": "So.", "answer": str(n), "subject": subject, "level": level}
            for n, subject, level in solved[:50]
        ],
        "aime-2024.parquet": [{"id": n, "problem": f"AIME 24/{n}.", "answer": f"02{n}"} for n in range(3)],
        "aime-2025.parquet": [{"problem_idx": n, "problem": f"AIME 25/{n}.", "answer": 70 + n} for n in range(3)],
        "hmmt.parquet": [{"problem_idx": n, "problem": f"HMMT {n}.", "answer": f"\\frac{{1}}{{{n}}}"} for n in (2, 3)],
        "openthoughts.parquet": [
            {"problem": text, "deepseek_reasoning": "Hm.", "deepseek_solution": "So.", "domain": domain}
            for domain, count in DOMAINS.items()
            for text in [*(f"A question of {domain}, {n}." for n in range(count)), "AIME 24/1."]
        ],
        "livecodebench.jsonl": [
            contest_row("last-early", "2024-03-30"),
            contest_row("2727", "2023-06-04", **leetcode),
            contest_row("first-late", "2024-03-31", private_test_cases=cases(("21\n", "42\n"))),
            contest_row("large", "2024-09-01", private_test_cases=packed(cases(("2", "4"), ("0" * 17_000_000, "0")))),
        ],
        "humaneval-plus.jsonl": [
            {"task_id": "HumanEval/32", "prompt": "def root(xs):\n", "entry_point": "root", "test": ROOT_TEST},
            {"task_id": "HumanEval/0", "prompt": "def one():\n", "entry_point": "one", "test": "assert one() == 1"},
        ],
        "codeforces.parquet": [
            codeforces_row("1/A"),
            codeforces_row("1/B"),
            codeforces_row("1/C", interaction_format="Ask."),
            codeforces_row("1/D", generated_checker="print(1)"),
        ],
        "codeelo.json": [
            {"problem_id": "2A", "description": "Twice.", **elo},
            {"problem_id": "2B", "description": "Twofold.", **elo},
            {"problem_id": "2C", "description": "Guess.", **elo, "interaction": "Ask."},
        ],
    }


class Copies:
    contest_row, packed = staticmethod(contest_row), staticmethod(packed)

    def __init__(self, folder):
        self.rows = {name.split(".")[0]: rows for name, rows in published().items()}
        self.files = {name.split(".")[0]: self.write(folder / name, rows) for name, rows in published().items()}

    @staticmethod
    def write(path, rows):
        if path.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        else:
            path.write_text(json.dumps(rows) if path.suffix == ".json" else "".join(json.dumps(r) + "\n" for r in rows))
        return path

    def command(self, task, others=None):
        import ade

        files = self.files | (others or {})
        sources = ade.find_task(task).profiles["paper"].prepared.corpus.sources
        return ["prepare", "--task", task, *(f"--from={each.name}={files[each.name]}" for each in sources)]


@pytest.fixture(scope="session")
def copies(tmp_path_factory):
    return Copies(Path(tmp_path_factory.mktemp("published")))
