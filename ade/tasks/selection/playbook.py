"""The built-in researcher's selection diagnostics and moves, and the strategy code that each move stands for.

Every strategy is a weighted draw with the baseline's own lots, and each move multiplies the weights. So any moves
combine, a filter that leaves too few falls back on the next best, and a strategy differs from the baseline only by
what its moves do.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Sequence
from functools import partial

from ade.records.config import RunConfig
from ade.records.deliveries import MoveChoice
from ade.records.evidence import Fields
from ade.scoring.judge.criteria import CRITERIA, read_submission
from ade.tasks.playbook import UNFINISHED_EXAMPLE, Diagnostic, Move, Playbook, on_math, slips
from ade.tasks.selection.feature_moves import FEATURE_MOVES, HELPERS, STRENGTHS, Piece

SHORTEST_PERCENT = 25
CODE_BLOCK = re.compile(r"```[^\n]*\n(.*?)```", re.DOTALL)


def _falls_short(example: Fields, criterion: str) -> bool | None:
    share = CRITERIA[criterion].measure(read_submission(str(example["problem"]), str(example["response"])))
    return None if share is None else share < 1


def _ignores_input(example: Fields) -> bool | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(textwrap.dedent(CODE_BLOCK.findall(str(example["response"]))[-1]))
    except (IndexError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not any(isinstance(node, ast.FunctionDef) for node in tree.body):
        return None
    returned = (part for node in ast.walk(tree) if isinstance(node, ast.Return) for part in ast.walk(node))
    return not any(isinstance(part, ast.Name) for part in returned)


def _is_short(example: Fields) -> bool:
    percentile = example["length_percentile"]
    return isinstance(percentile, float | int) and percentile < SHORTEST_PERCENT


def off_domain(domain: str) -> Diagnostic:
    def test(example: Fields) -> bool | None:
        return None if example["domain"] is None else example["domain"] != domain

    return Diagnostic("off_domain", "examples", f"are from another domain than {domain}", test)


FALSE_STEP = Diagnostic("false_step", "examples", "contain a written step that is false", slips)
UNSUPPORTED = Diagnostic(
    "unsupported",
    "examples",
    "give no answer that follows from their written steps",
    lambda example: _falls_short(example, "conclusion_support"),
)
BROKEN_CODE = Diagnostic(
    "broken_code", "examples", "hold code that does not parse", lambda example: _falls_short(example, "code_syntax")
)
NO_RESULT = Diagnostic("no_result", "examples", "define a function that returns nothing computed", _ignores_input)
REPEATED_PROBLEM = Diagnostic(
    "repeated_problem",
    "examples",
    "repeat an earlier one's problem",
    lambda example: bool(example["repeats_a_problem"]),
)
SHORT = Diagnostic("short", "examples", "are in the shortest quarter of the pool", _is_short)


def _on_code(config: RunConfig) -> bool:
    return config.scoring.grader.kind == "code"


def _worked(config: RunConfig) -> bool:
    return on_math(config) or _on_code(config)


def on_domain(domain: str) -> Piece:
    move = Move(
        name="on_domain",
        title=f"Keep to {domain}",
        action=f"In a random draw, take {{value}} of the weight off trajectories from other domains than {domain}.",
        mechanism="The selection is small, and a trajectory from another domain takes the place of a relevant one.",
        diagnostic=off_domain(domain),
        values=STRENGTHS,
        needs_fault=True,
    )
    code = f"""
def on_domain(candidates, strength):
    return [1 if candidate["domain"] == {domain!r} else 1 - strength for candidate in candidates]
"""
    return Piece(move, code)


FINISHED = Piece(
    Move(
        name="finished",
        title="Drop loops and cut-offs",
        action="In a random draw, take {value} of the weight off what the Judge finds repetitive or incomplete.",
        mechanism="A trajectory that loops or breaks off teaches the model not to reach an answer.",
        diagnostic=UNFINISHED_EXAMPLE,
        values=STRENGTHS,
        fits=_worked,
    ),
    """
async def finished(candidates, strength, judge):
    return await judged(
        candidates,
        judge,
        strength,
        no_repetition="The response neither loops nor repeats a step.",
        completeness="The response reaches an answer, and is not cut off.",
    )
""",
    stage="judge",
)
DISTINCT_PROBLEMS = Piece(
    Move(
        name="distinct_problems",
        title="Drop repeated problems",
        action="In a random draw, take {value} of the weight off each trajectory after a problem's first.",
        mechanism="A repeat adds no problem, and doubles the weight of whatever flaw it has.",
        diagnostic=REPEATED_PROBLEM,
        values=STRENGTHS,
        needs_fault=True,
    ),
    """
def distinct_problems(candidates, strength):
    weights, seen = [], set()
    for candidate in candidates:
        problem = " ".join(question(candidate).casefold().split())
        weights.append(1 - strength if problem in seen else 1)
        seen.add(problem)
    return weights
""",
)
LONGER = Piece(
    Move(
        name="longer",
        title="Prefer long trajectories",
        action="In a random draw, weigh each trajectory by its token count to the power {value}.",
        mechanism="A longer trajectory holds more to learn from, so the same number of them teaches more.",
        diagnostic=SHORT,
        values=(1.0, 3.0, 8.0),
    ),
    """
def longer(candidates, power):
    return [candidate["token_count"] ** power for candidate in candidates]
""",
)
SOUND_STEPS = Piece(
    Move(
        name="sound_steps",
        title="Drop false steps",
        action="In a random draw, take {value} of the weight off work whose steps the Judge finds false or missing.",
        mechanism="SFT imitates every token, so a false step teaches that very mistake.",
        diagnostic=FALSE_STEP,
        values=STRENGTHS,
        fits=on_math,
    ),
    """
async def sound_steps(candidates, strength, judge):
    return await judged(candidates, judge, strength, derivation_soundness="Steps are written, and each is valid.")
""",
    stage="judge",
)
SHOWN_WORK = Piece(
    Move(
        name="shown_work",
        title="Drop guesses",
        action="In a random draw, take {value} of the weight off answers that the Judge finds unsupported by steps.",
        mechanism="An answer without the work behind it teaches guessing, even when it is right.",
        diagnostic=UNSUPPORTED,
        values=STRENGTHS,
        fits=on_math,
    ),
    """
async def shown_work(candidates, strength, judge):
    return await judged(candidates, judge, strength, conclusion_support="The answer follows from the written steps.")
""",
    stage="judge",
)
VALID_SYNTAX = Piece(
    Move(
        name="valid_syntax",
        title="Drop code that does not parse",
        action="In a random draw, take {value} of the weight off trajectories whose code the Judge finds malformed.",
        mechanism="A syntax error fails every test, and SFT teaches it like any other token.",
        diagnostic=BROKEN_CODE,
        values=STRENGTHS,
        fits=_on_code,
    ),
    """
async def valid_syntax(candidates, strength, judge):
    return await judged(candidates, judge, strength, code_syntax="The last fenced block is well-formed Python.")
""",
    stage="judge",
)
RETURNS_A_RESULT = Piece(
    Move(
        name="returns_a_result",
        title="Drop stubs and fixed answers",
        action="In a random draw, take {value} of the weight off trajectories whose function returns nothing computed.",
        mechanism="A stub, a print or a constant looks like a solution, and teaches the model to skip the work.",
        diagnostic=NO_RESULT,
        values=STRENGTHS,
        fits=_on_code,
    ),
    r"""
def returns_nothing_computed(text):
    try:
        tree = ast.parse(re.findall(r"```[^\n]*\n(.*?)```", text, re.DOTALL)[-1])
    except (IndexError, SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    if not any(isinstance(node, ast.FunctionDef) for node in tree.body):
        return False
    returns = [node for node in ast.walk(tree) if isinstance(node, ast.Return)]
    return not any(isinstance(part, ast.Name) for node in returns for part in ast.walk(node))


def returns_a_result(candidates, strength):
    return [1 - strength if returns_nothing_computed(response(candidate)) else 1 for candidate in candidates]
""",
    imports=("ast", "re"),
)

GENERAL_MOVES = (FINISHED, DISTINCT_PROBLEMS, LONGER, *FEATURE_MOVES)
MATH_MOVES = (SOUND_STEPS, SHOWN_WORK, on_domain("math"))
CODE_MOVES = (VALID_SYNTAX, RETURNS_A_RESULT, on_domain("code"))

READING = """
def turns(candidate, speaker):
    return [turn["value"] for turn in candidate["training_examples"][0]["conversations"] if turn["from"] == speaker]


def question(candidate):
    return "\\n\\n".join(turns(candidate, "user"))


def response(candidate):
    return "\\n\\n".join(turns(candidate, "assistant"))
"""
JUDGING = """
async def judged(candidates, judge, strength, **criteria):
    levels = [{"value": 0, "standard": "Not throughout."}, {"value": 1, "standard": "Throughout."}]
    dimensions = [
        {"id": name, "criterion": criterion, "weight": 1 / len(criteria), "score_levels": levels}
        for name, criterion in criteria.items()
    ]
    rubric = {"projection": {"dimensions": dimensions}}
    replies = await judge(
        [{"question": question(each), "response": response(each), "rubric": rubric} for each in candidates]
    )
    # One that the Judge cannot score stands halfway between a pass and a fail.
    passed = [min(reply["scores_by_dimension"].values(), default=0.5) for reply in replies]
    return [1 - strength * (1 - each) for each in passed]
"""
DRAWING = """
WEIGHERS = [{weighers}]
JUDGED_WEIGHERS = [{judged}]
ORDERERS = [{orderers}]
SHORTLIST = 5
LEAST_WEIGHT = 1e-9


def lot(candidate):
    digest = hashlib.sha256(candidate["trajectory_ids"][0].encode()).digest()
    return -math.log1p(-int.from_bytes(digest[:6], "big") / 2**48)


def weighed(drawn, weights):
    return [(key / max(weight, LEAST_WEIGHT), candidate) for (key, candidate), weight in zip(drawn, weights)]


def lowest(drawn, count):
    return sorted(drawn, key=lambda pair: pair[0])[:count]


async def select_trajectories(candidate_inventory, select_size, judge):
    drawn = [(lot(candidate), candidate) for candidate in candidate_inventory]
    for weigher, value in WEIGHERS:
        drawn = weighed(drawn, weigher(candidate_inventory, value))
    # The Judge is paid by the request, so it reads only the likeliest candidates.
    drawn = lowest(drawn, SHORTLIST * select_size if JUDGED_WEIGHERS else len(drawn))
    for weigher, value in JUDGED_WEIGHERS:
        drawn = weighed(drawn, await weigher([candidate for _, candidate in drawn], value, judge))
    order = [candidate for _, candidate in lowest(drawn, len(drawn))]
    for orderer, value in ORDERERS:
        order = orderer(order, value, select_size)
    return [candidate["trajectory_ids"][0] for candidate in order[:select_size]]
"""


def selection_playbook(pieces: Sequence[Piece]) -> Playbook:
    return Playbook(moves=tuple(piece.move for piece in pieces), write=partial(_write, pieces))


def _write(pieces: Sequence[Piece], choices: Sequence[MoveChoice]) -> str:
    by_name = {piece.move.name: piece for piece in pieces}
    chosen = [(by_name[choice.move], choice.value) for choice in choices]
    actions = "\n".join(piece.move.action.format(value=value) for piece, value in chosen)
    modules = sorted({"hashlib", "math", *(module for piece, _ in chosen for module in piece.imports)})
    header = f'"""{actions}"""\n\n' + "".join(f"import {module}\n" for module in modules)

    def listed(stage: str, among: Sequence[tuple[Piece, float]] = chosen) -> str:
        return ", ".join(f"({piece.move.name}, {value})" for piece, value in among if piece.stage == stage)

    code = [piece.code for piece, _ in chosen]
    helpers = [READING, JUDGING] if listed("judge") else [READING]
    helpers += [helper for call, helper in HELPERS.items() if call in "".join(code)]
    orderers = listed("order", sorted(chosen, key=lambda pair: pieces.index(pair[0])))
    drawing = DRAWING.format(weighers=listed("weigh"), judged=listed("judge"), orderers=orderers)
    return "\n".join([header, *helpers, *code, drawing])


SELECTION_PLAYBOOK = selection_playbook((SOUND_STEPS, SHOWN_WORK, VALID_SYNTAX, RETURNS_A_RESULT, *GENERAL_MOVES))
