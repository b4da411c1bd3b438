"""Telling apart problems that read alike, since tools can show a world that the text does not."""

import re
from collections import Counter
from collections.abc import Sequence

from ade.episodes.environment import seed_of
from ade.episodes.source import may_use_chance, names_asked_for
from ade.errors import InputError
from ade.records.base import digest_of_json
from ade.records.episodes import EnvironmentSettings
from ade.records.problems import Problem

NUMBERING = re.compile(r"(?i)(?:(?:row|example|sample)_)?(?:id|idx|index|uid|uuid)|row|Unnamed: 0|__index_level_0__|")
ALIKE = "The problems read alike, so they are told apart by their rows or seeds. A held-out one may hide an old world."
FEWEST_PROBLEMS = 20
"""With fewer, no set could be split off."""


def told_apart(problems: Sequence[Problem], settings: EnvironmentSettings, notes: list[str]) -> list[Problem]:
    """Takes all of a Run's sets at once. A problem whose text is its own needs no `world`, and gets none."""
    columns = _deciding_columns(problems, settings)
    worlds = [digest_of_json([each.text, *map(each.columns.get, columns)]) for each in problems]
    distinct, note = len(set(worlds)), f"Rows that read alike are told apart by {', '.join(map(repr, columns))}."
    if distinct < FEWEST_PROBLEMS and 2 * distinct <= len(problems) and may_use_chance(settings):
        worlds = [digest_of_json([world, seed_of(each)]) for world, each in zip(worlds, problems, strict=True)]
        note = ALIKE
    if len(problems) > len(set(worlds)) == 1:
        raise InputError(
            "All the problems are the same, and so would their episodes be. Have `reset` vary them by a column of "
            "the rows, or by `random`."
        )
    behind = Counter(text for text, _ in set(zip((each.text for each in problems), worlds, strict=True)))
    notes += [note] * (max(behind.values(), default=0) > 1 and note not in notes)
    return [
        each.model_copy(update={"world": world[:16]}) if behind[each.text] > 1 else each
        for each, world in zip(problems, worlds, strict=True)
    ]


def _deciding_columns(problems: Sequence[Problem], settings: EnvironmentSettings) -> list[str]:
    """Those that the file asks for, or else all but a row's number. Two seeds may give one world, so never `seed`."""
    columns = {name for each in problems for name in each.columns} - {"seed", "prompt"}
    asked = columns & names_asked_for(settings.source or "")
    return sorted(asked or {name for name in columns if not NUMBERING.fullmatch(name)})
