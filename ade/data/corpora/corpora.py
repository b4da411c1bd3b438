"""The three corpora of the `gpu` and `paper` profiles: what each is made of, and how."""

import bisect
from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass

from ade.data.corpora import code_sets, math_sets
from ade.data.corpora.code_sets import CODEELO, CODEFORCES, HUMANEVAL_PLUS, LIVECODEBENCH, livecodebench
from ade.data.corpora.math_sets import AIME_2024, AIME_2025, HMMT, MATH, MATH_500, MATH_S
from ade.data.corpora.sources import Layout, Reader, Source, apportion, content_id, lot, opening, openings
from ade.data.overlap.repeats import normal_form
from ade.errors import InputError
from ade.records.problems import Problem, Trajectory, Turn

# The default config has the same conversations, but does not say their domains.
OPENTHOUGHTS = Source("openthoughts", "hf:open-thoughts/OpenThoughts-114k:metadata:train")
DOMAINS = {"math": "math", "code": "code", "biology": "science", "chemistry": "science", "physics": "science"}
THINK_TAGS = ("<think>", "</think>")


class _Row(Layout):
    problem: str | None
    deepseek_reasoning: str | None
    deepseek_solution: str | None
    domain: str
    starter_code: str | None = None


def pool(reader: Reader, size: int, seed: int, evaluated: Set[str]) -> tuple[Trajectory, ...]:
    """`evaluated` holds the openings of the problems that it must not repeat."""
    counts: Counter[str] = Counter()
    lowest: dict[str, list[tuple[str, Trajectory]]] = {domain: [] for domain in DOMAINS.values()}
    seen: set[str] = set()
    for place, row in reader.rows(OPENTHOUGHTS, _Row):
        problem = row.problem or ""
        drawn, domain = lot(seed, problem), DOMAINS.get(row.domain)
        if domain is None:
            reader.notes.add("Left out trajectories that are not of math, code or science", place.row)
        elif not all(text and text.strip() for text in (problem, row.deepseek_reasoning, row.deepseek_solution)):
            reader.notes.add("Left out trajectories with no problem, reasoning or solution", place.row)
        elif opening(problem) in evaluated:
            reader.notes.add("Left out trajectories that begin as an evaluation problem does", place.row)
        elif drawn in seen:
            reader.notes.add("Left out trajectories that repeat an earlier one's problem", place.row)
        else:
            seen.add(drawn)
            counts[domain] += 1
            bisect.insort(lowest[domain], (drawn, _trajectory(row, problem, domain)), key=lambda pair: pair[0])
            del lowest[domain][size:]
    if counts.total() < size:
        raise InputError(
            f"The pool needs {size:,} trajectories, and {OPENTHOUGHTS.name} has {counts.total():,} that can be used. "
            f"Give the whole of {OPENTHOUGHTS.hub}."
        )
    shares = apportion(counts, size)
    for domain in sorted(shares):
        reader.notes.add(f"Drew {shares[domain]:,} of the {counts[domain]:,} trajectories of {domain}")
    chosen = (pair for domain, share in shares.items() for pair in lowest[domain][:share])
    return tuple(trajectory for _, trajectory in sorted(chosen, key=lambda pair: pair[0]))


def _trajectory(row: _Row, problem: str, domain: str) -> Trajectory:
    name, starter = content_id(domain, problem), (row.starter_code or "").strip()
    asked = problem.strip() + (f"\n\n```python\n{starter}\n```" if starter else "")
    reasoning, solution = (row.deepseek_reasoning or "").strip(), (row.deepseek_solution or "").strip()
    reply = f"{THINK_TAGS[0]}\n{reasoning}\n{THINK_TAGS[1]}\n\n{solution}"
    turns = (Turn(role="user", text=asked), Turn(role="assistant", text=reply))
    return Trajectory(id=name, problem_id=name, turns=turns, domain=domain)


TRAINING_PROBLEMS = 3072
POOL_TRAJECTORIES = 3840
CONTESTS = (AIME_2024, AIME_2025, HMMT)


@dataclass(frozen=True)
class Choices:
    seed: int
    test_bytes: int
    """Of one coding problem's tests."""


@dataclass(frozen=True)
class Built:
    evaluation: dict[str, tuple[Problem, ...]]
    problems: tuple[Problem, ...] = ()
    trajectories: tuple[Trajectory, ...] = ()


@dataclass(frozen=True)
class Corpus:
    name: str
    sources: tuple[Source, ...]
    training_size: int
    build: Callable[[Reader, Choices], Built]


def _math_sets(reader: Reader, seed: int) -> tuple[dict[str, tuple[Problem, ...]], list[Problem]]:
    """With the problems of MATH that are in none of them."""
    sets = {
        MATH_500.name: math_sets.math_500(reader),
        **{each.name: math_sets.contest(reader, each) for each in CONTESTS},
    }
    evaluated = {normal_form(problem.text) for problems in sets.values() for problem in problems}
    sets[MATH_S], rest = math_sets.matched(math_sets.shuffled_math(reader, seed, evaluated), sets[MATH_500.name])
    return sets, rest


def _math_problems(reader: Reader, choices: Choices) -> Built:
    sets, rest = _math_sets(reader, choices.seed)
    if len(rest) < TRAINING_PROBLEMS:
        raise InputError(
            f"Training needs {TRAINING_PROBLEMS:,} problems, and {MATH.name} has {len(rest):,} beside MATH-S. Give the "
            f"whole of {MATH.hub}."
        )
    return Built(sets, problems=tuple(rest[:TRAINING_PROBLEMS]))


def _math_trajectories(reader: Reader, choices: Choices) -> Built:
    sets, _ = _math_sets(reader, choices.seed)
    return Built(sets, trajectories=pool(reader, POOL_TRAJECTORIES, choices.seed, openings(sets.values())))


def _code_trajectories(reader: Reader, choices: Choices) -> Built:
    sets = {
        HUMANEVAL_PLUS.name: code_sets.humaneval_plus(reader),
        CODEELO.name: code_sets.codeelo(reader),
        CODEFORCES.name: code_sets.codeforces(reader, choices.test_bytes),
        **livecodebench(reader, choices.test_bytes),
    }
    return Built(sets, trajectories=pool(reader, POOL_TRAJECTORIES, choices.seed, openings(sets.values())))


MATH_PROBLEMS = Corpus("math-problems", (MATH, MATH_500, *CONTESTS), TRAINING_PROBLEMS, _math_problems)
MATH_TRAJECTORIES = Corpus(
    "math-trajectories", (OPENTHOUGHTS, *MATH_PROBLEMS.sources), POOL_TRAJECTORIES, _math_trajectories
)
CODE_TRAJECTORIES = Corpus(
    "code-trajectories",
    (OPENTHOUGHTS, LIVECODEBENCH, HUMANEVAL_PLUS, CODEFORCES, CODEELO),
    POOL_TRAJECTORIES,
    _code_trajectories,
)
