"""The built-in researcher's algorithm moves, and the strategy code that each stands for."""

from collections.abc import Sequence

from ade.records.deliveries import MoveChoice
from ade.tasks.playbook import (
    ALL_WRONG_TIED,
    COMMON_ERROR,
    MOSTLY_RIGHT,
    NO_WORK,
    SLIP,
    UNEVEN_LENGTHS,
    UNFINISHED,
    WRONG,
    Move,
    Playbook,
    elsewhere,
    on_math,
)

STRENGTHS = (0.25, 0.5, 1.0)

MOVES = (
    Move(
        name="hard_focus",
        title="Favour hard prompts",
        action="Weigh each group by its share of wrong siblings, to the power {value}.",
        mechanism="A group that is mostly right has little left to teach, yet GRPO pushes it as hard as any other.",
        diagnostic=MOSTLY_RIGHT,
        values=(0.5, 1.0, 2.0),
    ),
    Move(
        name="all_wrong_push",
        title="Push away from all-wrong groups",
        action="Give every response of a group with no right answer an advantage of -{value}.",
        mechanism="GRPO learns nothing from such a group, so its errors stay as likely as they were.",
        diagnostic=ALL_WRONG_TIED,
        values=(0.05, 0.2, 0.5),
    ),
    Move(
        name="forking_tokens",
        title="Credit the uncertain tokens",
        action="Move a share of {value} of each response's advantage to its tokens in proportion to their entropy.",
        mechanism="A slip happens at one uncertain token, but GRPO blames the certain ones around it as much.",
        diagnostic=SLIP,
        values=STRENGTHS,
        fits=on_math,
    ),
    Move(
        name="response_mean",
        title="Weigh responses alike",
        action="Divide each response's advantage by its relative length, to the power {value}.",
        mechanism="Under a token mean, a short guess is blamed less than long, nearly right work.",
        diagnostic=NO_WORK,
        values=STRENGTHS,
        fits=on_math,
    ),
    Move(
        name="self_distill",
        title="Learn from a self-teacher",
        action="Add {value} times each token's log-prob gain from seeing a correct sibling to its advantage.",
        mechanism="A model that has seen a right answer can tell which token went wrong, which the outcome cannot.",
        diagnostic=SLIP,
        values=(0.05, 0.2, 0.5),
        fits=on_math,
    ),
    Move(
        name="entropy_bonus",
        title="Keep exploring",
        action="Add an entropy bonus of weight {value}.",
        mechanism="Siblings that all make one error never find the right answer to learn from.",
        diagnostic=COMMON_ERROR,
        values=(0.01, 0.03, 0.1),
    ),
    Move(
        name="anchor",
        title="Stay near the start",
        action="Add a KL penalty of weight {value} against the starting model.",
        mechanism="Noisy updates wear away the model's sense of when to stop, which the starting model still has.",
        diagnostic=UNFINISHED,
        values=(0.01, 0.05, 0.2),
    ),
)
OTHER_MOVES = (
    elsewhere(
        MOVES[2],
        WRONG,
        "An answer is decided at a few uncertain tokens, but GRPO credits the rest as much.",
    ),
    elsewhere(MOVES[3], UNEVEN_LENGTHS, "Under a token mean, a long response outweighs a short one."),
    elsewhere(MOVES[4], WRONG, MOVES[4].mechanism),
)

# In the order in which they apply, whatever the order of the choices.
ADVANTAGES = {
    "hard_focus": """
        advantages = advantages * (1 - share_right(batch)) ** {value}""",
    "all_wrong_push": """
        advantages = advantages - {value} * (share_right(batch) == 0)""",
    "forking_tokens": """
        entropy = (batch["entropy"] + 1e-6) * batch["mask"]
        relative = entropy / (entropy.sum(dim=1, keepdim=True).clamp(min=1e-6) / lengths(batch))
        advantages = advantages * (1 + {value} * (relative - 1))""",
    "response_mean": """
        advantages = advantages * (lengths(batch).mean() / lengths(batch)) ** {value}""",
    "self_distill": """
        advantages = advantages + {value} * (batch["teacher_logprobs"] - batch["old_logprobs"]).clamp(-2, 2)""",
}
PENALTIES = {
    "entropy_bonus": """
        terms = terms - {value} * batch["entropy"]""",
    "anchor": """
        log_ratio = (batch["ref_logprobs"] - batch["logprobs"]).clamp(-20, 20)
        terms = terms + {value} * (log_ratio.expm1() - log_ratio)""",
}
HELPERS = {
    "share_right(": """def share_right(batch):
    siblings = (batch["group_index"][:, None] == batch["group_index"]).float()
    return (siblings @ batch["rewards"] / siblings.sum(dim=1))[:, None]""",
    "lengths(": """def lengths(batch):
    return batch["mask"].sum(dim=1, keepdim=True).clamp(min=1)""",
}
COMPUTE_ADVANTAGES = """def compute_advantages(batch):
    advantages = batch["advantages"]{steps}
    return advantages"""
POLICY_LOSS = """def policy_loss(batch):
    terms = -batch["advantages"] * (batch["logprobs"] - batch["old_logprobs"]).exp(){steps}
    return (terms * batch["mask"]).sum() / batch["mask"].sum()"""


def write(choices: Sequence[MoveChoice]) -> str:
    values = {choice.move: choice.value for choice in choices}

    def steps(kind: dict[str, str]) -> str:
        chosen = (name for name in kind if name in values)
        return "".join(f'\n    if COMPONENTS["{name}"]:' + kind[name].format(value=values[name]) for name in chosen)

    card = "".join(
        f'    "{name}": True,  # {ALGORITHM_PLAYBOOK.move(name).action.format(value=value)}\n'
        for name, value in values.items()
    )
    header = f"COMPONENTS = {{\n{card}}}" + ("\nSELF_TEACHER = True" if "self_distill" in values else "")
    functions = [helper for call, helper in HELPERS.items() if call in steps(ADVANTAGES)]
    if steps(ADVANTAGES) or not steps(PENALTIES):
        functions.append(COMPUTE_ADVANTAGES.format(steps=steps(ADVANTAGES)))
    if steps(PENALTIES):
        functions.append(POLICY_LOSS.format(steps=steps(PENALTIES)))
    return "\n\n\n".join([header, *functions]) + "\n"


ALGORITHM_PLAYBOOK = Playbook(moves=(*MOVES, *OTHER_MOVES), write=write)
