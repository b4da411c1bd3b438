"""Rollouts put back into the groups that they were trained in."""

from collections.abc import Sequence

from ade.records.problems import Group, Problem, Rollout


def groups_of(rollouts: Sequence[Rollout], problems: Sequence[Problem], max_tokens: int) -> list[Group]:
    texts = {problem.id: problem.text for problem in problems}
    siblings: dict[tuple[int, str], list[Rollout]] = {}
    for rollout in rollouts:
        siblings.setdefault((rollout.step, rollout.problem_id), []).append(rollout)
    return [
        Group(problem=texts[problem_id], max_tokens=max_tokens, rollouts=tuple(members))
        for (_, problem_id), members in siblings.items()
    ]


def rewarded(groups: Sequence[Group]) -> list[Group]:
    """Without the samples that were left out of the loss, and the groups that this leaves empty."""
    kept = [(group, tuple(each for each in group.rollouts if each.reward is not None)) for group in groups]
    return [group.model_copy(update={"rollouts": rollouts}) for group, rollouts in kept if rollouts]
