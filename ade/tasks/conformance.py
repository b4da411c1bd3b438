"""What the harness relies on in any task. The built-in tasks pass this same suite. Nothing is trained."""

import ast
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ade.data.overlap.repeats import overlap
from ade.errors import AdeError, StrategyError
from ade.records.deliveries import MoveChoice
from ade.records.problems import Problem, ProblemSets, Trajectory
from ade.records.recipe import Binding, GrpoBinding, SftBinding
from ade.scoring.graders.registry import open_grader
from ade.tasks.contract import Bench
from ade.tasks.playbook import diagnostics_of
from ade.tasks.problem_files import SMALLEST_SET
from ade.tasks.registry import authors_fault
from ade.tasks.task import Task

EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CONVERSATION = re.compile(r"(system )?user assistant( user assistant)*")
MARK = "ade_strategy_ran_here"
LEAVES_A_MARK = f"\nimport sys\nsys.{MARK} = True\n"


@dataclass(frozen=True)
class Check:
    promise: str
    fault: str | None


class Broken(AdeError):
    """A task does not keep a promise."""


def attempt(promise: str, check: Callable[[], object]) -> Check:
    try:
        check()
    except AdeError as error:
        return Check(promise, str(error))
    except Exception as error:
        return Check(promise, authors_fault(error) or f"It raised {type(error).__name__}: {error}.")
    return Check(promise, None)


def conformance(task: Task, bench: Bench) -> Iterator[Check]:
    """Each promise in turn. Without sound data nothing else can be told."""
    suite = _Suite(task, bench)
    yield (data := attempt("The problem sets are repeatable, apart and gradable", suite.problems))
    if data.fault:
        return
    promises = {
        "The baseline is admitted, and binds the same twice": suite.baseline,
        "The guide's example is admitted, only in the sandbox, and is not the baseline": suite.example,
        "Broken strategies are refused with a reason": suite.refusals,
    }
    if task.playbook:
        promises["The playbook's moves are admitted, alone and together, and differ"] = suite.moves
    told: list[str] = []
    for promise, check in promises.items():
        fault = attempt(promise, check).fault
        yield Check(promise, "The same fault as above." if fault and fault.endswith(tuple(told)) else fault)
        told += [fault] if fault else []


@dataclass(frozen=True)
class _Suite:
    task: Task
    bench: Bench

    def problems(self) -> None:
        config = self.bench.config
        profile = self.task.profiles[config.profile]
        load = profile.problems
        sets = load()
        if not isinstance(sets, ProblemSets) or not isinstance(sets.held_out, dict) or not sets.held_out:
            raise Broken('`problems` must return `ade.ProblemSets(train, in_loop, {"held-out": problems})`.')
        if sets != load():
            raise Broken("`problems` gave different sets on a second call. Seed its randomness.")
        named = {"training": sets.train} if self.task.contract.method == "grpo" else {}
        named |= {"in-loop": sets.in_loop} | {f"held-out {name!r}": each for name, each in sets.held_out.items()}
        for index, (name, problems) in enumerate(named.items()):
            _check_set(name, problems)
            for earlier in list(named)[:index]:
                if repeats := overlap((each.text for each in problems), (each.text for each in named[earlier])):
                    text = problems[next(iter(repeats))].text
                    raise Broken(f"The {earlier} and {name} sets both hold {text!r}. Keep each problem in one set.")
        if self.task.contract.method == "sft" and profile.trajectories:
            _check_pool(profile.trajectories)
        with open_grader(config.scoring) as grader:
            grader.check_canaries(sets.in_loop)

    def baseline(self) -> None:
        if self._fingerprint("The baseline", self.task.contract.baseline()) != self._baseline_fingerprint:
            raise Broken("The baseline realized differently the second time. Seed `bind` and `realize`.")

    def example(self) -> None:
        try:
            fingerprint = self._fingerprint("The guide's example", self._example + LEAVES_A_MARK)
        finally:
            ran_here = vars(sys).pop(MARK, False)
        if ran_here:
            raise Broken("The contract runs strategies in ADE's own process. Run them with `ade.call_strategy`.")
        if fingerprint == self._baseline_fingerprint:
            raise Broken(
                "The guide's example realizes as the baseline does, so a Run would refuse it. Give one that differs, "
                "and see that the fingerprint of `realize` follows what a strategy does."
            )

    def refusals(self) -> None:
        nodes = ast.parse(self._example).body
        functions = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        broken = {"is empty": "", "has a syntax error": "def (:\n"}
        for value in ("None", "[]", "{}"):
            source = "".join(f"def {name}(*arguments, **keywords):\n    return {value}\n" for name in functions)
            broken[f"returns {value}"] = source
        for flaw, source in broken.items():
            try:
                self.task.contract.bind(source, self.bench)
            except StrategyError:
                continue
            except AdeError:
                raise
            except Exception as error:
                cause = authors_fault(error) or f"{type(error).__name__}: {error}."
                raise Broken(f"A strategy that {flaw} must raise `ade.StrategyError`, and gave: {cause}") from error
            raise Broken(f"A strategy that {flaw} was admitted. Check its result, and raise `ade.StrategyError`.")

    def moves(self) -> None:
        assert self.task.playbook is not None
        playbook = self.task.playbook.fitting(self.bench.config)
        if not playbook.moves or len({move.name for move in playbook.moves}) < len(playbook.moves):
            raise Broken("A playbook needs moves, each with a name of its own.")
        faults = {name: (each.table, each.fault) for name, each in diagnostics_of(playbook).items()}
        seen = {self._baseline_fingerprint: "the baseline"}
        strongest = []
        for move in playbook.moves:
            if not move.values:
                raise Broken(f"The move {move.name} has no values. Give it some, from the weakest to the strongest.")
            # A Run would otherwise meet a fault in either only after it has trained the baseline.
            move.action.format(value=move.values[0])
            _ = move.diagnostic.criterion
            if faults[move.diagnostic.name] != (move.diagnostic.table, move.diagnostic.fault):
                raise Broken(f"Two different diagnostics are named {move.diagnostic.name}. Rename one.")
            middle = MoveChoice(move=move.name, value=move.values[len(move.values) // 2])
            fingerprint = self._fingerprint(f"The move {move.name}", playbook.write((middle,)))
            if fingerprint in seen:
                raise Broken(f"The move {move.name} realizes as {seen[fingerprint]} does. Make it change something.")
            seen[fingerprint] = move.name
            strongest.append(MoveChoice(move=move.name, value=move.values[-1]))
        self._fingerprint("The strategy of all moves at their strongest", playbook.write(tuple(strongest)))

    @cached_property
    def _example(self) -> str:
        examples: list[str] = EXAMPLE.findall(self.task.contract.guide(self.bench.config))
        if not examples:
            raise Broken("The guide shows no strategy. Make its last ```python block a whole one that passes.")
        return examples[-1]

    @cached_property
    def _baseline_fingerprint(self) -> str:
        return self._fingerprint("The baseline", self.task.contract.baseline())

    def _fingerprint(self, what: str, source: str) -> str:
        contract = self.task.contract
        try:
            binding = contract.bind(source, self.bench)
            _check_binding(binding, self.task, self.bench)
            return contract.realize(binding, self.bench, ()).fingerprint
        except StrategyError as error:
            raise Broken(f"{what} is not admitted. {error}") from error


def _check_set(name: str, problems: Sequence[Problem]) -> None:
    if len(problems) < SMALLEST_SET or not all(isinstance(problem, Problem) for problem in problems):
        raise Broken(f"The {name} set must hold {SMALLEST_SET} or more problems, each an `ade.Problem`.")
    commonest, count = Counter(problem.id for problem in problems).most_common(1)[0]
    if count > 1:
        raise Broken(f"The {name} set has {count} problems with the id {commonest!r}. Give each its own.")


def _check_pool(load: Callable[[], Sequence[Trajectory]]) -> None:
    pool = load()
    if not (isinstance(pool, Sequence) and pool and all(isinstance(each, Trajectory) for each in pool)):
        raise Broken("`trajectories` must return a list of `ade.Trajectory`, as `ade.read_trajectories(file).rows` is.")
    if pool != load():
        raise Broken("`trajectories` gave another pool on a second call. Seed its randomness.")
    commonest, count = Counter(each.id for each in pool).most_common(1)[0]
    if count > 1:
        raise Broken(f"The pool has {count} trajectories with the id {commonest!r}. Give each its own.")
    for each in pool:
        if not CONVERSATION.fullmatch(roles := " ".join(turn.role for turn in each.turns)):
            raise Broken(
                f"The trajectory {each.id!r} has the turns [{roles}]. After a system turn or none, the user and the "
                "assistant must take turns, and the assistant speak last."
            )


def _check_binding(binding: Binding, task: Task, bench: Bench) -> None:
    expected = GrpoBinding if task.contract.method == "grpo" else SftBinding
    if not isinstance(binding, expected):
        raise Broken(f"`bind` returned a {type(binding).__name__}. Return an `ade.{expected.__name__}`.")
    if isinstance(binding, SftBinding):
        batches: Sequence[Sequence[str]] = [binding.trajectory_ids]
    else:
        batches, recipe = binding.schedule or (), bench.config.grpo
        if batches and (len(batches), {len(batch) for batch in batches}) != (recipe.steps, {recipe.prompts_per_step}):
            raise Broken(f"`bind` must schedule {recipe.steps} batches of {recipe.prompts_per_step}, as `grpo` says.")
    for batch in batches:
        if len(set(batch) & bench.pool.tokens.keys()) < max(len(batch), 1):
            raise Broken("`bind` gave no ids, or repeated or unknown ones. Draw different ids from `bench.pool`.")
