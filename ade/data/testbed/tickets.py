"""Generated support tickets with JSON answers, on which the general tasks are checked when the user gives no file."""

import json

from ade.data.testbed.dice import Dice
from ade.records.problems import Problem, ProblemSets, Trajectory, Turn

WORDINGS = {
    "refund": ("I want my money back for the {item}.", "Please refund the {item}.", "Can I return this {item}?"),
    "late": ("My {item} has not arrived.", "Where is the {item} that I ordered?", "Still waiting for a {item}."),
    "broken": ("The {item} does not work.", "My {item} came in pieces.", "This {item} stopped after a day."),
    "invoice": ("Send me a receipt for the {item}.", "The bill for my {item} is wrong."),
    "address": ("Send the {item} to my new flat.",),
    "warranty": ("How long is the {item} covered?",),
}
SHARES = {"refund": 30, "late": 18, "broken": 10, "invoice": 1, "address": 1, "warranty": 1}
ITEMS = ("lamp", "kettle", "chair", "phone", "desk", "blender", "printer", "toaster", "camera", "heater", "fan", "rug")
OPENINGS = ("", "Hello. ", "Good morning! ", "Sorry to bother you. ", "This is my second message. ")
CLOSINGS = ("", " Thanks.", " Please hurry.", " I am not happy.")
TRAIN, SCORED = 240, 40
WRONG_LABEL, CUT_OFF = 0.08, 0.08


def problem_sets() -> ProblemSets:
    dice = Dice("tickets")
    drawn: dict[str, Problem] = {}
    while len(drawn) < TRAIN + 2 * SCORED:
        intent, item = dice.weighted(SHARES), dice.pick(ITEMS)
        text = dice.pick(OPENINGS) + dice.pick(WORDINGS[intent]).format(item=item) + dice.pick(CLOSINGS)
        answer = json.dumps({"intent": intent, "ticket": len(drawn)})
        problem = Problem(id=f"k{len(drawn)}", text=f"#{len(drawn)}: {text}", answer=answer, subject=item)
        drawn.setdefault(text, problem)
    every = tuple(drawn.values())
    return ProblemSets(every[:TRAIN], every[TRAIN:-SCORED], {"held-out": every[-SCORED:]})


def pool() -> tuple[Trajectory, ...]:
    """With a real one's flaws: uneven labels, some wrong, copies and near-copies, and replies that are cut off."""
    dice, train = Dice("ticket pool"), problem_sets().train
    trajectories = []
    for number, problem in enumerate([*train, *train[: TRAIN // 4]]):
        reply = problem.answer
        if dice.chance(WRONG_LABEL):
            reply = json.dumps(json.loads(reply) | {"intent": dice.pick(list(SHARES))})
        reply = reply[:-4] if dice.chance(CUT_OFF) else reply
        text = problem.text + "!" * (number >= TRAIN and number % 2)
        turns = (Turn(role="user", text=text), Turn(role="assistant", text=reply))
        trajectories.append(Trajectory(id=f"t{number}", problem_id=problem.id, turns=turns))
    return tuple(trajectories)
