"""What a Run takes from its environment: the tools, the grader, and problems where no file gives any."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ade.data.overlap.repeats import normal_form
from ade.data.readers.dataset import Reading
from ade.data.readers.environment_rows import shared_system
from ade.episodes.opening import open_environment
from ade.episodes.problems import opened
from ade.episodes.worlds import FEWEST_PROBLEMS, told_apart
from ade.errors import InputError
from ade.records.config import Choice, RunConfig
from ade.records.problems import Problem, ProblemSets
from ade.records.recipe import Scoring
from ade.tasks.grader_checks import KEY
from ade.tasks.problem_files import SPLIT_SHARE
from ade.tasks.task import Profile


def with_environment(config: RunConfig, notes: list[str]) -> tuple[RunConfig, list[Choice]]:
    """The configuration with the environment's tools, and its reward as the grader, unless the user named one."""
    name = config.scoring.environment.name
    if not name:
        if config.scoring.grader.kind == "environment":
            raise InputError("The grader is an environment's reward, and there is none. Give --environment FILE.py.")
        return config, []
    with open_environment(config.scoring) as environment:
        tools, gives_reward = environment.describe()
    is_open = KEY in config.automatic
    if not gives_reward and not (config.data.train if is_open else config.scoring.grader.kind != "environment"):
        raise InputError(
            f"{name} has no `get_reward`. Add it, or give --train with answers for --grader to score the last turn by."
        )
    notes.append(f"The environment offers {', '.join(f'`{each.name}`' for each in tools) or 'no tool'}.")
    config = config.model_copy(update={"prompt": config.prompt.model_copy(update={"tools": tools})})
    choices = [Choice(key=KEY, value="environment", reason="it gives the reward")] * (gives_reward and is_open)
    data = config.data
    files = list(filter(None, (data.train, data.val, *data.test)))
    if config.prompt.system is None and (system := shared_system(files, data.columns, Reading.of(data))):
        choices.append(Choice(key="prompt.system", value=system, reason="the rows' prompts begin with it"))
    return config, choices


def profile_for(config: RunConfig, profile: Profile, notes: list[str]) -> Profile:
    """With the problems of the user's environment in place of the profile's own."""
    scoring = config.scoring
    if scoring.environment.name == Scoring.model_validate(profile.settings.get("scoring", {})).environment.name:
        return profile

    def begun(problems: Sequence[Problem]) -> tuple[Problem, ...]:
        found = opened(problems, scoring)
        return tuple(told_apart(found, scoring.environment, notes)) if config.prompt.tools else found

    def sets() -> ProblemSets:
        if scoring.grader.kind != "environment":
            if profile.needs_own_data:
                raise InputError(f"The grader `{scoring.grader.kind}` needs problems with answers. Give --train.")
            own = profile.problems()
            return ProblemSets(
                begun(own.train), begun(own.in_loop), {name: begun(each) for name, each in own.held_out.items()}
            )
        seeds = range(scoring.environment.problems)
        return _split(
            begun([Problem(id=f"seed-{seed}", text="", answer="", columns={"seed": seed}) for seed in seeds]),
            config,
            notes,
        )

    return replace(profile, problems=cache(sets))


def _split(drawn: Sequence[Problem], config: RunConfig, notes: list[str]) -> ProblemSets:
    distinct = tuple({each.world or normal_form(each.text): each for each in reversed(drawn)}.values())[::-1]
    if len(distinct) < FEWEST_PROBLEMS:
        raise InputError(
            f"{len(drawn):,} seeds give only {len(distinct)} different problems, too few to hold any out. "
            "Have the environment vary them."
        )
    size = min(len(distinct) // SPLIT_SHARE, config.data.split_limit)
    notes.append(
        f"{len(drawn):,} seeds give {len(distinct):,} problems, of which {size} are in-loop and {size} held out."
    )
    return ProblemSets(distinct[2 * size :], distinct[:size], {"held-out": distinct[size : 2 * size]})
