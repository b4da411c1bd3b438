"""All of a Run's data: problems or trajectories to train on, kept apart from the problems that score it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ade.data.overlap.repeats import normal_form, overlap
from ade.data.readers.columns import IGNORE
from ade.data.readers.conversations import CONVERSATION_NAMES
from ade.data.readers.dataset import Reading
from ade.data.readers.rows import JOIN, name_key
from ade.data.readers.text_problems import column_names
from ade.data.readers.trajectories import trajectories_in
from ade.errors import InputError, unknown
from ade.records.config import Choice, EvaluationSettings, RunConfig
from ade.records.episodes import GYM
from ade.records.problems import Problem, ProblemSets, Trajectory
from ade.records.recipe import GraderKind
from ade.scoring.graders.answers import marked_answer
from ade.scoring.graders.registry import open_grader, training_target
from ade.scoring.graders.text import find_object
from ade.tasks import defaults
from ade.tasks.environments import profile_for, with_environment
from ade.tasks.grader_checks import KEY, Placed, choose_grader, probe_grader, require_several_answers
from ade.tasks.pools import TrainingData, as_trajectories
from ade.tasks.problem_files import (
    SMALLEST_SET,
    SPLIT_SHARE,
    PlacedSet,
    divide,
    given_sets,
    placed_sets,
    problem_sets,
    read_given,
    rewordings,
)
from ade.tasks.script.task import with_its_folder
from ade.tasks.task import Profile, Task


def open_data(config: RunConfig, profile: Profile, notes: list[str]) -> tuple[ProblemSets, tuple[Trajectory, ...]]:
    """The profile's pool comes only with the profile's problems, since it suits no other evaluator."""
    data, command = config.data, config.research.evaluator
    if command and data.val:
        raise InputError("Both --val and research.evaluator name the evaluator. Leave out one of them.")
    own = bool(data.train or data.val or command)
    if command or data.val:
        sets = given_sets(config, notes)
    elif own or profile.problems().in_loop:
        sets = problem_sets(config, profile, notes)
    else:
        raise InputError(f"The profile {config.profile} has no evaluator of its own. Give --val or research.evaluator.")
    if not sets.held_out:
        notes.append("There is no held-out set, so the result will be the best of several in-loop scores. Give --test.")
    if file := config.research.demonstrations:
        dataset = trajectories_in(file, data.trajectory_columns, Reading.of(data))
        notes += [f"{Path(file).name}: {note}" for note in dataset.notes]
        return sets, tuple(dataset.rows)
    return sets, tuple(profile.trajectories()) if profile.trajectories and not own else ()


SHARED = ("learn", "reasoning", IGNORE)
"""Fields that mean the same in a pool and in a file of problems."""
ONLY_IN_TRAJECTORIES = {*CONVERSATION_NAMES, "system", "systemprompt", "history"}


@dataclass(frozen=True)
class RunData:
    config: RunConfig
    """With the `choices` made."""
    training: TrainingData
    in_loop: tuple[Problem, ...]
    held_out: dict[str, tuple[Problem, ...]]
    answered: Sequence[Placed]
    """Every problem that has a reference, with its place, for the grader to be tested on."""
    can_split: bool = True
    """Whether the user's training file can give the sets that have no file."""
    choices: tuple[Choice, ...] = ()

    def choosing(self, choices: Sequence[Choice]) -> "RunData":
        return replace(self, config=self.config.with_choices(choices), choices=(*self.choices, *choices))


def run_data(task: Task, config: RunConfig, notes: list[str]) -> RunData:
    """Reads the data, and chooses the settings that follow from it."""
    profile, method = task.profiles[config.profile], task.contract.method
    if config.compare.arms and config.compare.arms[0].kind == "samples":
        return RunData(config, TrainingData(), (), {}, ())
    config, first = with_environment(config, notes)
    if KEY in config.automatic and all(each.key != KEY for each in first):
        first.append(choose_grader(config, profile))
    data = replace(_gathered(task, config.with_choices(first), notes), choices=tuple(first))
    _refuse_unknown_sets(config, profile, data.held_out)
    if method == "script":
        asked = [*data.in_loop, *(each for problems in data.held_out.values() for each in problems)]
        return data if config.compare.arms else replace(data, config=with_its_folder(data.config, asked))
    return data.choosing(defaults.data_choices(data.config, method, data.training)) if config.automatic else data


def with_tested_grader(data: RunData, notes: list[str]) -> RunData:
    """A Judge is paid for, so it is tested later, inside the Run that is billed."""
    scoring = data.config.scoring
    partial_credit = scoring.grader.kind == "judge"
    if scoring.grader.kind == "environment":  # Nothing shows that a user's never gives a reward between its ends.
        partial_credit = KEY in data.config.automatic and not (scoring.environment.name or "").startswith(GYM)
    elif data.answered:
        with open_grader(scoring) as grader:
            if scoring.grader.kind != "judge":
                test = probe_grader(grader, scoring.grader, data.answered)
                notes += test.notes
                partial_credit = test.partial_credit
            grader.check_canaries(data.training.problems or data.in_loop or [each for each, _ in data.answered])
    choice = Choice(key="scoring.grader.partial_credit", value=True, reason="the grader gives scores from 0 to 1")
    return data.choosing([choice]) if partial_credit else data


def _refuse_unknown_sets(config: RunConfig, profile: Profile, held_out: Collection[str]) -> None:
    """A profile may name sets of its own, which the user's `--test` replaces."""
    own = EvaluationSettings.model_validate(profile.settings.get("evaluation", {})).set_samples
    if strange := sorted(config.evaluation.set_samples.keys() - {*held_out, *own}):
        raise InputError(f"evaluation.set_samples: {unknown('held-out set', strange[0], held_out)}")


def _gathered(task: Task, config: RunConfig, notes: list[str]) -> RunData:
    profile, grader = profile_for(config, task.profiles[config.profile], notes), config.scoring.grader.kind
    if config.is_open:
        sets, trajectories = open_data(config, profile, notes)
        answered = [(each, f"Problem {each.id}") for each in (*sets.train, *sets.in_loop)]
        return RunData(config, TrainingData(sets.train, trajectories), sets.in_loop, sets.held_out, answered)
    if (
        task.contract.method == "script"
        and not profile.problems().in_loop
        and (config.compare.arms or not config.data.train)
    ):
        sets = given_sets(config, notes)
        answered = [
            (each, f"Problem {each.id}") for problems in (sets.in_loop, *sets.held_out.values()) for each in problems
        ]
        return RunData(config, TrainingData(sets.train), sets.in_loop, sets.held_out, answered)
    if task.contract.method == "sft" and not _holds_problems(config):
        return _with_trajectories(config, profile, notes)
    train, val, tests = placed_sets(config, profile, notes)
    if config.data.train:
        require_several_answers(train.rows, grader, Path(config.data.train).name)
    training = TrainingData(problems=train.problems)
    if task.contract.method == "sft":
        if bare := [place for problem, place in train.rows if not training_target(problem, grader)]:
            raise InputError(f"{bare[0]}: the row has no response to train on. Add one, or map it with --column.")
        training = TrainingData(trajectories=as_trajectories(train.problems, grader))
    answered = [row for each in (train, val, *tests) for row in each.rows]
    return RunData(config, training, val.problems, {test.name: test.problems for test in tests}, answered)


def _holds_problems(config: RunConfig) -> bool:
    """Whether the user's pool is a file of inputs and answers. Worked math and code are read as trajectories."""
    data = config.data
    if not data.train or data.trajectory_columns or config.scoring.grader.kind == "environment":
        return False
    names = column_names(data.train, data)
    if names & ONLY_IN_TRAJECTORIES:
        return False
    mapped = {
        name_key(part) for field, name in data.columns.items() if field not in SHARED for part in name.split(JOIN)
    }
    if config.scoring.grader.kind not in ("math", "code") or (mapped and (mapped <= names or not data.val)):
        return True
    return not names & {"response", "output", "completion", "assistant", "solution"}


def _with_trajectories(config: RunConfig, profile: Profile, notes: list[str]) -> RunData:
    pool, places = _read_pool(config, profile, notes)
    is_played = config.scoring.grader.kind == "environment"
    answered = None if is_played else _to_split(pool, places, config, notes)
    if not config.scoring.environment.name and (episode := next((each for each in pool if each.is_episode), None)):
        raise InputError(
            f"{places[episode.id]} calls a tool. Give the --environment that it was recorded in, or write the "
            "call as text."
        )
    if config.data.train and not (is_played or answered or (config.data.val and config.data.test)) and config.automatic:
        raise InputError(
            f"{config.data.train} has too few single questions with a clear answer to split. Give it at least "
            f"{SPLIT_SHARE * SMALLEST_SET}, or give --val and --test."
        )
    # With both files given, nothing is needed of the profile.
    to_split = answered or (PlacedSet("train", (), {}) if config.data.val and config.data.test else None)
    rest, val, tests = divide(read_given(config, None, notes)._replace(train=to_split), config, profile, notes)
    if answered:
        require_several_answers(answered.rows, config.scoring.grader.kind, Path(config.data.train or "").name)
        split_off = {normal_form(each.text) for each in answered.without({each.id for each in rest.problems}).problems}
        pool = [each for each in pool if split_off.isdisjoint(map(normal_form, _asked(each)))]
    for other in (val, *tests):
        pool = _apart(pool, places, other, config, notes)
    if not pool:
        raise InputError("Every trajectory repeats an evaluation problem. Give --train other trajectories.")
    if config.data.train or config.data.val or config.data.test:
        found = rewordings([(places[each.id], _asked(each)) for each in pool], [val, *tests], config, notes)
        pool = [each for row, each in enumerate(pool) if row not in found]
    held_out, scored = (
        {test.name: test.problems for test in tests},
        [row for each in (val, *tests) for row in each.rows],
    )
    return RunData(config, TrainingData(trajectories=tuple(pool)), val.problems, held_out, scored, answered is not None)


def _pool_columns(config: RunConfig) -> dict[str, str]:
    data, names = config.data, column_names(config.data.train or "", config.data)
    shared = {field: name for field, name in data.columns.items() if field in SHARED}
    return {
        field: name for field, name in shared.items() if name_key(name.split(JOIN)[0]) in names
    } | data.trajectory_columns


def _read_pool(config: RunConfig, profile: Profile, notes: list[str]) -> tuple[Sequence[Trajectory], dict[str, str]]:
    if file := config.data.train:
        dataset = trajectories_in(file, _pool_columns(config), Reading.of(config.data))
        notes += [f"{Path(file).name}: {note}" for note in dataset.notes]
        places = zip(dataset.rows, dataset.places, strict=True)
        return tuple(dataset.rows), {each.id: f"{file}, {place}" for each, place in places}
    if profile.trajectories is None:
        raise InputError(f"The profile {config.profile} has no trajectories to train on. Give yours with --train.")
    pool = profile.trajectories()
    return pool, {each.id: f"trajectory {each.id} of the profile's pool" for each in pool}


def _to_split(
    pool: Sequence[Trajectory], places: Mapping[str, str], config: RunConfig, notes: list[str]
) -> PlacedSet | None:
    """The problems of the user's pool that can stand in for a missing evaluation set, if there are enough."""
    data = config.data
    if not data.train or (data.val and data.test):
        return None
    problems = _agreed_problems(pool, config.scoring.grader.kind)
    if len(problems) < SPLIT_SHARE * SMALLEST_SET:
        notes.append(
            f"{Path(data.train).name} has too few reference answers to split, so the profile's problems score this "
            "Run. Give --val and --test to score it on your own."
        )
        return None
    notes.append("The reference answer of a split problem is the one that its trajectories give, right or wrong.")
    return PlacedSet("train", problems, places)


def _answer_in(response: str, grader: GraderKind) -> str | None:
    if grader == "json":
        return found[1] if (found := find_object(response)) else None
    if grader in ("exact", "custom"):
        return response
    return marked_answer(response) if grader == "math" else None


def _agreed_problems(pool: Sequence[Trajectory], grader: GraderKind) -> tuple[Problem, ...]:
    """Single questions whose trajectories give a final answer, and only one."""
    by_answer: dict[str, dict[str, Trajectory]] = {}
    for each in pool:
        if len(_asked(each)) == 1 and (answer := _answer_in(each.response, grader)):
            by_answer.setdefault(normal_form(each.prompt), {}).setdefault(answer, each)
    return tuple(
        Problem(id=first.id, text=first.prompt, answer=answer, subject=first.domain)
        for answers in by_answer.values()
        if len(answers) == 1
        for answer, first in answers.items()
    )


def _apart(
    pool: Sequence[Trajectory], places: Mapping[str, str], other: PlacedSet, config: RunConfig, notes: list[str]
) -> Sequence[Trajectory]:
    asked = [(each.id, text) for each in pool for text in _asked(each)]
    found = overlap((text for _, text in asked), (problem.identity for problem in other.problems))
    repeats = {asked[ours][0]: other.problems[theirs].id for ours, theirs in found.items()}
    if not repeats:
        return pool
    if not config.data.drop_overlap:
        trajectory, problem = next(iter(repeats.items()))
        raise InputError(
            f"{places[trajectory]} repeats {other.places[problem]} ({len(repeats)} repeats in all), which would "
            "inflate the scores. Remove the repeats, or unset data.drop_overlap to have them left out."
        )
    notes.append(f"Dropped {len(repeats)} trajectories that repeat the {other.name} set.")
    return [each for each in pool if each.id not in repeats]


def _asked(trajectory: Trajectory) -> list[str]:
    return [turn.text for turn in trajectory.turns if turn.role == "user"]
