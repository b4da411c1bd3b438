"""A Run's problem sets: the profile's own, or the user's files, with the missing ones split from training."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ade.data.overlap.index import ALIKE, OverlapIndex
from ade.data.overlap.repeats import normal_form, overlap
from ade.data.readers.columns import IGNORE, NoSuchColumn
from ade.data.readers.dataset import Reading
from ade.data.readers.environment_rows import whole_rows
from ade.data.readers.evaluation_files import problems_in
from ade.data.readers.sources import set_name
from ade.episodes.problems import opened
from ade.episodes.source import names_asked_for
from ade.episodes.worlds import told_apart
from ade.errors import InputError
from ade.records.config import RunConfig
from ade.records.evidence import HOW_IN_WORDS
from ade.records.problems import Problem, ProblemSets
from ade.tasks.task import Profile

SPLIT_SHARE = 10
"""A split takes one problem in this many."""
SMALLEST_SET = 2
"""No interval can be had from fewer."""
FEWEST_TELLING_WORDS = 20
"""Two shorter texts on one topic share many of their terms by nature, so only a close similarity counts for them."""


@dataclass(frozen=True)
class PlacedSet:
    """Problems, with where each came from."""

    name: str
    problems: tuple[Problem, ...]
    places: Mapping[str, str]

    @property
    def rows(self) -> list[tuple[Problem, str]]:
        return [(problem, self.places[problem.id]) for problem in self.problems]

    def without(self, ids: set[str]) -> "PlacedSet":
        return PlacedSet(self.name, tuple(problem for problem in self.problems if problem.id not in ids), self.places)


class Given(NamedTuple):
    """What the user's files hold."""

    train: PlacedSet | None
    val: PlacedSet | None
    tests: list[PlacedSet]


def problem_sets(config: RunConfig, profile: Profile, notes: list[str]) -> ProblemSets:
    return as_problem_sets(*placed_sets(config, profile, notes))


def placed_sets(config: RunConfig, profile: Profile, notes: list[str]) -> tuple[PlacedSet, PlacedSet, list[PlacedSet]]:
    given = read_given(config, config.data.train, notes)
    train, val, tests = divide(given, config, profile, notes)
    train = _apart(train, [val, *tests], config, notes)
    return _without_rewordings(train, [val, *tests], config, notes) if any(given) else train, val, tests


def as_problem_sets(train: PlacedSet, val: PlacedSet, tests: Sequence[PlacedSet]) -> ProblemSets:
    return ProblemSets(train.problems, val.problems, {test.name: test.problems for test in tests})


def given_sets(config: RunConfig, notes: list[str]) -> ProblemSets:
    """The user's files alone. A set with no file is empty."""
    train, val, tests = read_given(config, config.data.train, notes)
    tests = [_distinct(test, notes) for test in tests]
    val = _apart(_distinct(val or _own("val", ()), notes), tests, config, notes)
    _require_enough([val, *tests] if config.data.val else tests)
    train = _apart(train or _own("train", ()), [val, *tests], config, notes)
    return as_problem_sets(train, val, tests)


def read_given(config: RunConfig, train: str | None, notes: list[str]) -> Given:
    """A mapped column holds for the files that have it, so that the user's own can stand beside a benchmark's."""
    data = config.data
    lacking: dict[str, list[NoSuchColumn]] = {field: [] for field in data.columns}

    def read(file: str, name: str) -> PlacedSet:
        mapped = dict(data.columns)
        while True:
            try:
                return _read(file, name, mapped, config, notes)
            except NoSuchColumn as missing:
                lacking[missing.field].append(missing)
                is_for_the_pool = data.train and not train and missing.field in ("learn", "reasoning", IGNORE)
                if not is_for_the_pool and len(lacking[missing.field]) == len(
                    list(filter(None, (train, data.val, *data.test)))
                ):
                    raise lacking[missing.field][0] from None
                column = mapped.pop(missing.field)
                notes.append(f"{Path(file).name}: It has no {column!r}, so `{missing.field}` is found by its name.")
            except InputError as error:
                # Reading without the column has failed too, which a slip in its name would explain.
                slips = [str(lacking[field][-1]) for field in data.columns if field not in mapped]
                raise InputError("\n".join([*slips, str(error)])) from error

    given = Given(
        read(train, "train") if train else None,
        read(data.val, "val") if data.val else None,
        [read(file, name) for file, name in zip(data.test, _set_names(data.test), strict=True)],
    )
    return _with_worlds(given, config, notes) if config.prompt.tools else given


def _with_worlds(given: Given, config: RunConfig, notes: list[str]) -> Given:
    every = [problem for each in (given.train, given.val, *given.tests) if each for problem in each.problems]
    told = iter(told_apart(every, config.scoring.environment, notes))

    def again(each: PlacedSet) -> PlacedSet:
        return replace(each, problems=tuple(islice(told, len(each.problems))))

    return Given(given.train and again(given.train), given.val and again(given.val), list(map(again, given.tests)))


def divide(
    given: Given, config: RunConfig, profile: Profile, notes: list[str]
) -> tuple[PlacedSet, PlacedSet, list[PlacedSet]]:
    """Training, in-loop and held-out sets. Those not given are split from training, or else are the profile's."""
    train, val, tests = given
    if train:
        train, val, tests = _split_missing(train, val, tests, config, notes)
    else:
        own = profile.problems()
        train, val = _own("training", own.train), val or _own("in-loop", own.in_loop)
        tests = tests or [_own(name, problems) for name, problems in own.held_out.items()]
    if not tests:
        raise InputError("The profile has no held-out set, so no gain could be confirmed. Give it one, or give --test.")
    tests = [_distinct(test, notes) for test in tests]
    val = _apart(_distinct(val, notes), tests, config, notes)
    _require_enough([val, *tests])
    return train, val, tests


def _require_enough(sets: Sequence[PlacedSet]) -> None:
    for each in sets:
        if len(each.problems) < SMALLEST_SET:
            raise InputError(f"The {each.name} set has {len(each.problems)} problems. Give it {SMALLEST_SET} or more.")


def _distinct(scored: PlacedSet, notes: list[str]) -> PlacedSet:
    """A repeat is no new evidence, and counting it as a problem would narrow every interval."""
    firsts: dict[str, Problem] = {}
    for problem in scored.problems:
        first = firsts.setdefault(normal_form(problem.identity), problem)
        if normal_form(first.answer) != normal_form(problem.answer):
            place = scored.places[problem.id]
            notes.append(f"{place} asks what {scored.places[first.id]} does, with another answer, and is left out.")
    if len(firsts) < len(scored.problems):
        notes.append(
            f"The {scored.name} set has {len(firsts):,} different problems in {len(scored.problems):,} rows, and each "
            "counts once."
        )
    return PlacedSet(scored.name, tuple(firsts.values()), scored.places)


def rewordings(
    rows: Sequence[tuple[str, Sequence[str]]], sets: Sequence[PlacedSet], config: RunConfig, notes: list[str]
) -> set[int]:
    """The training rows, each a place and its texts, that reword an evaluation problem and so must be left out."""
    items = [(each.places[problem.id], problem.text) for each in sets for problem in each.problems if not problem.world]
    if not items:
        return set()
    found = OverlapIndex((text for _, text in items), embedding_model=None).check(texts for _, texts in rows).matches
    matches = [
        each for each in found if each.score >= ALIKE or len(items[each.item][1].split()) >= FEWEST_TELLING_WORDS
    ]
    if not matches:
        return set()
    closest = max(matches, key=lambda match: match.score)
    case = f"{rows[closest.row][0]} {HOW_IN_WORDS[closest.how]} {items[closest.item][0]}"
    if not config.data.drop_overlap:  # A similarity may be mistaken, so unlike a repeat it does not stop a Run.
        notes.append(f"Kept {len(matches):,} training rows that resemble an evaluation problem: {case}.")
        return set()
    if len(matches) == len(rows):
        raise InputError(f"Every training row resembles an evaluation problem: {case}. Give --train other rows.")
    notes.append(f"Left out {len(matches):,} of {len(rows):,} training rows that reword an evaluation problem: {case}.")
    return {match.row for match in matches}


def _without_rewordings(train: PlacedSet, sets: Sequence[PlacedSet], config: RunConfig, notes: list[str]) -> PlacedSet:
    found = rewordings([(place, [problem.text]) for problem, place in train.rows], sets, config, notes)
    return train.without({train.problems[row].id for row in found})


def _set_names(files: Sequence[str]) -> list[str]:
    stems = list(map(set_name, files))
    return stems if len(set(stems)) == len(stems) else [f"{stem}-{number}" for number, stem in enumerate(stems, 1)]


def _own(name: str, problems: Sequence[Problem]) -> PlacedSet:
    if repeated := [each for each, count in Counter(problem.id for problem in problems).items() if count > 1]:
        raise InputError(f"The profile's {name} set has the id {repeated[0]!r} twice. Give each problem its own.")
    places = {problem.id: f"problem {problem.id} of the profile's {name} set" for problem in problems}
    return PlacedSet(name, tuple(problems), places)


def _read(file: str, name: str, columns: Mapping[str, str], config: RunConfig, notes: list[str]) -> PlacedSet:
    dataset = problems_in(file, columns, config.scoring.grader.kind, Reading.of(config.data))
    notes += [f"{Path(file).name}: {note}" for note in dataset.notes]
    problems = tuple(dataset.rows)
    if config.scoring.environment.name:
        rows = whole_rows(file, names_asked_for(config.scoring.environment.source or ""), Reading.of(config.data))
        whole = [
            each.model_copy(update={"columns": rows.get(place, each.columns)})
            for each, place in zip(problems, dataset.places, strict=True)
        ]
        problems = opened(whole, config.scoring)
    places = {problem.id: f"{file}, {place}" for problem, place in zip(problems, dataset.places, strict=True)}
    return PlacedSet(name, problems, places)


def _split_missing(
    train: PlacedSet, val: PlacedSet | None, tests: list[PlacedSet], config: RunConfig, notes: list[str]
) -> tuple[PlacedSet, PlacedSet, list[PlacedSet]]:
    if val and tests:
        return train, val, tests
    # Rows that ask the same question move together, or a split would leak.
    copies: dict[str, list[Problem]] = {}
    for problem in train.problems:
        copies.setdefault(normal_form(problem.identity), []).append(problem)
    size = min(len(copies) // SPLIT_SHARE, config.data.split_limit)
    if size < SMALLEST_SET:
        raise InputError(
            f"{config.data.train} has {len(copies)} different problems, too few to split. Give it at least "
            f"{SPLIT_SHARE * SMALLEST_SET}, or give --val and --test."
        )
    shuffled = random.Random(config.seed).sample(list(copies.values()), len(copies))
    made = []

    def split(name: str) -> PlacedSet:
        nonlocal train
        taken = [shuffled.pop() for _ in range(size)]
        train = train.without({problem.id for same in taken for problem in same})
        made.append(f"{size} {name}")
        return PlacedSet(name, tuple(same[0] for same in taken), train.places)

    val, tests = val or split("in-loop"), tests or [split("held-out")]
    notes.append(
        f"Split {Path(config.data.train or '').name} by seed {config.seed}: {', '.join(made)} and "
        f"{len(train.problems)} training problems. Give --val and --test to choose the sets yourself."
    )
    return train, val, tests


def _apart(own: PlacedSet, others: Sequence[PlacedSet], config: RunConfig, notes: list[str]) -> PlacedSet:
    for other in others:
        by_world = all(any(each.world for each in side.problems) for side in (own, other))
        repeats = overlap(
            *([each.identity if by_world else each.text for each in side.problems] for side in (own, other))
        )
        if not repeats:
            continue
        if not config.data.drop_overlap:
            ours, theirs = next(iter(repeats.items()))
            raise InputError(
                f"{own.places[own.problems[ours].id]} repeats {other.places[other.problems[theirs].id]} "
                f"({len(repeats)} repeats in all), which would inflate the scores. Remove the repeats, or unset "
                "data.drop_overlap to have them left out."
            )
        notes.append(f"Dropped {len(repeats)} problems of the {own.name} set that repeat the {other.name} set.")
        own = own.without({own.problems[index].id for index in repeats})
    return own
