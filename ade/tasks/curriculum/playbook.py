"""The built-in researcher's curriculum moves, and the strategy code that each stands for."""

from collections.abc import Sequence
from typing import cast

from ade.records.deliveries import MoveChoice
from ade.records.evidence import Fields
from ade.tasks.playbook import ALL_WRONG_TIED, SLIP, WRONG, Diagnostic, Move, Playbook, elsewhere, on_math

EARLY_STEPS = 5


def _hopeless_at_the_start(group: Fields) -> bool | None:
    return group["type"] == "all_wrong" if cast("int", group["step"]) <= EARLY_STEPS else None


HOPELESS_START = Diagnostic(
    "hopeless_start", "groups", f"are all wrong within the first {EARLY_STEPS} steps", _hopeless_at_the_start
)
ALL_RIGHT = Diagnostic("all_right", "groups", "are all right already", lambda group: group["type"] == "all_correct")
NO_REVISIT = Diagnostic("no_revisit", "batches", "return to no earlier problem", lambda step: not step["reused"])
MIXED_SUBJECTS = Diagnostic("mixed_subjects", "batches", "mix subjects", lambda step: cast("int", step["subjects"]) > 1)
ONE_LABEL_LEADS = Diagnostic(
    "one_label_leads",
    "batches",
    "give over half of their problems to one label",
    lambda step: None if "commonest_label_percent" not in step else cast("float", step["commonest_label_percent"]) > 50,
)
DOUBTFUL_LABEL = Diagnostic(
    "doubtful_label",
    "batches",
    "hold a problem whose label none of its neighbours has",
    lambda step: None if "doubtful_labels" not in step else bool(step["doubtful_labels"]),
)

MOVES = (
    Move(
        name="drop_hardest",
        title="Leave out the hardest problems",
        action="Leave out the hardest problems, a share of {value} of the pool.",
        mechanism="A problem that no sibling solves gives no gradient, and takes the place of one that would.",
        diagnostic=ALL_WRONG_TIED,
        values=(0.25, 0.5, 0.75),
    ),
    Move(
        name="drop_easiest",
        title="Leave out the easiest problems",
        action="Leave out the easiest problems, a share of {value} of the pool.",
        mechanism="A problem that every sibling solves has nothing left to teach.",
        diagnostic=ALL_RIGHT,
        values=(0.25, 0.5, 0.75),
    ),
    Move(
        name="rare_wording",
        title="Draw unusual problems more often",
        action="Draw a problem in proportion to the rarity of its word pairs, to the power {value}.",
        mechanism="The model slips on what it seldom sees, and an even draw seldom shows it that.",
        diagnostic=SLIP,
        values=(0.5, 1.0, 2.0),
        fits=on_math,
    ),
    Move(
        name="easy_first",
        title="Go from easy to hard",
        action="Order the draw from easy to hard, at strength {value}: 0 is shuffled, and 1 is sorted.",
        mechanism="Hard problems give a signal only once the steps that they are made of have been learned.",
        diagnostic=HOPELESS_START,
        values=(0.4, 0.7, 1.0),
    ),
    Move(
        name="subject_blocks",
        title="Keep each update to one subject",
        action="Within each run of {value:g} steps, group the problems by subject.",
        mechanism="The gradients of like problems agree, so an update on one subject cancels less of itself.",
        diagnostic=MIXED_SUBJECTS,
        values=(3, 6, 12),
        needs_fault=True,
    ),
    Move(
        name="replay",
        title="Return to earlier problems",
        action="Fill a share of {value} of each batch with problems from earlier steps.",
        mechanism="One small update does not fix a problem's solution, and a later visit builds on the first.",
        diagnostic=NO_REVISIT,
        values=(0.25, 0.5, 0.75),
    ),
)
OTHER_MOVES = (
    elsewhere(MOVES[2], WRONG, "The model errs on what it seldom sees, and an even draw seldom shows it."),
    Move(
        name="balanced",
        title="Draw every label as often",
        action="Draw a problem in proportion to the rarity of its label, to the power {value}.",
        mechanism="A model can raise its reward by always giving the commonest answer, unless the draw is even.",
        diagnostic=ONE_LABEL_LEADS,
        values=(0.5, 0.75, 1.0),
        fits=lambda config: config.data.features,
        needs_fault=True,
    ),
    Move(
        name="clean_labels",
        title="Leave out doubtful labels",
        action="Leave out the problems whose label fewer than a share of {value} of their neighbours have.",
        mechanism="A wrong reference rewards the wrong reply, and pushes against what the other problems teach.",
        diagnostic=DOUBTFUL_LABEL,
        values=(0.1, 0.3, 0.5),
        fits=lambda config: config.data.features,
        needs_fault=True,
    ),
)
EVERY_MOVE = {move.name: move for move in (*MOVES, *OTHER_MOVES)}

# Each stage works on what the one before it left, so any moves combine, in whatever order they were named.
POOL_STAGES = {
    "drop_hardest": """
def drop_hardest(pool, share, size):
    kept = max(size, round(len(pool) * (1 - share)))
    limit = sorted(item["hardness"] for item in pool)[kept - 1]
    return [item for item in pool if item["hardness"] <= limit]
""",
    "drop_easiest": """
def drop_easiest(pool, share, size):
    kept = max(size, round(len(pool) * (1 - share)))
    limit = sorted(item["hardness"] for item in pool)[-kept]
    return [item for item in pool if item["hardness"] >= limit]
""",
    "clean_labels": """
def clean_labels(pool, least, size):
    kept = [item for item in pool if item["label_agreement"] is None or item["label_agreement"] >= least]
    return kept if len(kept) >= size else pool
""",
    "rare_wording": """
def rare_wording(pool, power, size):
    def pairs(item):
        words = item["problem"].lower().split()
        return list(zip(words, words[1:])) or [tuple(words)]

    counts = collections.Counter(pair for item in pool for pair in pairs(item))

    def weight(item):
        return (sum(1 / counts[pair] for pair in pairs(item)) / len(pairs(item))) ** power

    # Sorting by an exponential draw at each item's rate samples by weight, without replacement.
    dice = random.Random(1)
    return sorted(pool, key=lambda item: dice.expovariate(weight(item)))
""",
    "balanced": """
def balanced(pool, power, size):
    counts = collections.Counter(item["label"] for item in pool)
    places, keyed = collections.Counter(), []
    for item in pool:
        places[item["label"]] += 1
        keyed.append((places[item["label"]] / counts[item["label"]] ** (1 - power), item))
    return [item for _, item in sorted(keyed, key=lambda pair: pair[0])]
""",
}

ORDER_STAGES = {
    "easy_first": """
def easy_first(queue, strength, size):
    dice = random.Random(2)
    return sorted(queue, key=lambda item: strength * item["hardness"] + (1 - strength) * dice.random())
""",
    "subject_blocks": """
def subject_blocks(queue, steps, size):
    span = int(steps) * size
    runs = [queue[start : start + span] for start in range(0, len(queue), span)]
    return [item for run in runs for item in sorted(run, key=lambda item: item["subject"] or "")]
""",
}

BATCH_STAGES = {
    "replay": """
def replay(batches, share, size):
    dice, seen, mixed = random.Random(3), [], []
    for batch in batches:
        earlier = [each for each in dict.fromkeys(seen) if each not in batch]
        again = dice.sample(earlier, min(len(earlier), round(share * size)))
        mixed.append(again + dice.sample(batch, size - len(again)))
        seen += mixed[-1]
    return mixed
""",
}

BUILD = '''
POOL_STAGES = [{pool}]
ORDER_STAGES = [{order}]
BATCH_STAGES = [{batch}]


def shuffled_pool(inventory):
    """Each item gets its `hardness`: its rank by level; where any is missing, by loss, or else by length."""
    pool = random.Random(0).sample(inventory, len(inventory))
    measures = ("level", "base_loss", "token_count")
    measure = next(name for name in measures if all(item.get(name) is not None for item in pool))
    for rank, item in enumerate(sorted(pool, key=lambda item: item[measure])):
        item["hardness"] = rank / len(pool)
    return pool


def deal(queue, pool, steps, size):
    """A small pool comes round more than once, so an id that a batch already holds waits for the next one."""
    ids = (item["problem_id"] for item in itertools.chain(queue, itertools.cycle(pool)))
    batches, waiting = [], []
    for _ in range(steps):
        batch, earlier, waiting = [], waiting, []
        while len(batch) < size:
            each = earlier.pop(0) if earlier else next(ids)
            (waiting if each in batch else batch).append(each)
        batches.append(batch)
        waiting += earlier
    return batches


async def build_curriculum(candidate_inventory, total_steps, prompts_per_step, judge_batch):
    pool = shuffled_pool(candidate_inventory)
    for stage, value in POOL_STAGES:
        pool = stage(pool, value, prompts_per_step)
    queue = list(itertools.islice(itertools.cycle(pool), total_steps * prompts_per_step))
    for stage, value in ORDER_STAGES:
        queue = stage(queue, value, prompts_per_step)
    batches = deal(queue, pool, total_steps, prompts_per_step)
    for stage, value in BATCH_STAGES:
        batches = stage(batches, value, prompts_per_step)
    return batches
'''


def write(choices: Sequence[MoveChoice]) -> str:
    values = {choice.move: choice.value for choice in choices}
    actions = [move.action.format(value=values[move.name]) for move in EVERY_MOVE.values() if move.name in values]
    functions = [code for name, code in (POOL_STAGES | ORDER_STAGES | BATCH_STAGES).items() if name in values]
    counting = ["collections"] if any("collections." in function for function in functions) else []
    imports = "".join(f"import {module}\n" for module in (*counting, "itertools", "random"))

    def listed(stages: dict[str, str]) -> str:
        return ", ".join(f"({name}, {values[name]})" for name in stages if name in values)

    build = BUILD.format(pool=listed(POOL_STAGES), order=listed(ORDER_STAGES), batch=listed(BATCH_STAGES))
    return "\n".join(['"""' + "\n".join(actions) + '"""\n\n' + imports, *functions, build])


CURRICULUM_PLAYBOOK = Playbook(moves=(*MOVES, *OTHER_MOVES), write=write)
