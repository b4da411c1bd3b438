"""From trajectories to the tokens that SFT trains on.

Each assistant turn is one exchange, whose prompt is what the model would be given at that point in an evaluation.
So no token of the system or the user can carry a loss, and on the lean path the shared history is computed once.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ade.engine.common.dialogue import Dialogue
from ade.engine.common.language import Language
from ade.engine.common.prompts import Prompt, Prompter
from ade.engine.common.tokens import Exchange
from ade.errors import JobFailed
from ade.records.problems import Trajectory
from ade.records.recipe import Example, Prompting


@dataclass(frozen=True)
class SftExample:
    trajectory_id: str
    exchanges: tuple[Exchange, ...]

    @property
    def length(self) -> int:
        return max(len(exchange.prompt) + len(exchange.response) for exchange in self.exchanges)

    def within(self, limit: int) -> list[Exchange]:
        """A turn that is cut gets no stop token: the model must not learn to stop there."""
        return [
            Exchange(exchange.prompt, exchange.response[: limit - len(exchange.prompt)])
            for exchange in self.exchanges
            if len(exchange.prompt) < limit
        ]


def sft_examples(model: Language, prompting: Prompting, trajectories: Sequence[Trajectory]) -> list[SftExample]:
    """A trajectory's own system turn takes the place of the configured one."""
    dialogue = Dialogue(model, prompting)
    plain = iter(_conversations(model, prompting, [each for each in trajectories if not each.is_episode]))
    return [_episode(dialogue, each) if each.is_episode else next(plain) for each in trajectories]


def _episode(dialogue: Dialogue, trajectory: Trajectory) -> SftExample:
    """Its tokens grow as those of a sampled episode do, so the model learns what it will later meet."""
    prompter, turns = dialogue.prompter, trajectory.turns
    if sum(turn.role == "user" for turn in turns) > 1:
        raise JobFailed(
            "model", f"Episode {trajectory.id!r} has a second user's turn, which no environment would give. Remove it."
        )
    [prompt] = prompter.prompts([trajectory.prompt], turns[0].text if turns[0].role == "system" else None)
    exchanges = []
    for place, turn in enumerate(turns):
        if turn.role == "assistant":
            reply = dialogue.reply(prompt, turn.text, turn.calls)
            exchanges += [Exchange(prompt.tokens, reply)] * turn.learned
            if results := tuple(each.text for each in turns[place + 1 :][: len(turn.calls)]):
                between = dialogue.between(tuple(each.name for each in turn.calls), results)
                prompt = Prompt(prompt.tokens + reply + between.tokens, between.opens_thinking)
    return SftExample(trajectory.id, tuple(exchanges))


def _conversations(model: Language, prompting: Prompting, trajectories: Sequence[Trajectory]) -> list[SftExample]:
    prompter = Prompter(model, prompting)
    dialogues = [_dialogue(trajectory) for trajectory in trajectories]
    # Turns with the same history are tokenized together, which for single turns is all of them.
    by_history: defaultdict[tuple[str | None, tuple[Example, ...]], list[tuple[int, int]]] = defaultdict(list)
    for number, (trajectory, dialogue) in enumerate(zip(trajectories, dialogues, strict=True)):
        system = trajectory.turns[0].text if trajectory.turns[0].role == "system" else None
        for turn in _learned(trajectory):
            by_history[system, dialogue[:turn]].append((number, turn))

    exchanges: dict[tuple[int, int], Exchange] = {}
    for (system, earlier), places in by_history.items():
        pairs = [dialogues[number][turn] for number, turn in places]
        prompts = prompter.prompts([pair.problem for pair in pairs], system, earlier)
        replies = prompter.replies(prompts, [pair.solution for pair in pairs])
        for place, prompt, reply in zip(places, prompts, replies, strict=True):
            if not prompt.tokens or max(prompt.tokens + reply) >= model.vocabulary:
                name = trajectories[place[0]].id
                raise JobFailed("model", f"{model.name!r} has no tokens for trajectory {name!r}. Use another model.")
            exchanges[place] = Exchange(prompt.tokens, reply)
    return [
        SftExample(trajectory.id, tuple(exchanges[number, turn] for turn in _learned(trajectory)))
        for number, trajectory in enumerate(trajectories)
    ]


def _learned(trajectory: Trajectory) -> list[int]:
    replies = (turn for turn in trajectory.turns if turn.role == "assistant")
    return [number for number, reply in enumerate(replies) if reply.learned]


def _dialogue(trajectory: Trajectory) -> tuple[Example, ...]:
    asked = [turn.text for turn in trajectory.turns if turn.role == "user"]
    answered = [turn.text for turn in trajectory.turns if turn.role == "assistant"]
    return tuple(Example(problem=problem, solution=reply) for problem, reply in zip(asked, answered, strict=True))
