"""A Trial's evidence package, for the blind analysis. It holds no Plan, comparator or checkpoint-selection data."""

import ast
import io
import json
import tokenize
from functools import partial

from ade.errors import AdeError, JobFailed, StrategyError
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context
from ade.experiment.evidence import gather
from ade.experiment.methods.method import Examined
from ade.harness.bindings import binding_for, binding_of
from ade.harness.splitting import split_gain
from ade.harness.training import rerun, training_job
from ade.memory.contents import store_table
from ade.records import events as ev
from ade.records.evidence import Table
from ade.records.ids import TrainingId
from ade.records.jobs import TrainResult
from ade.records.recipe import Binding
from ade.records.verdicts import BASELINE, RealizationCheck
from ade.tasks.contract import Training


class _WithoutRemarks(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for block in ("body", "orelse", "finalbody"):
            statements = getattr(node, block, None)
            if isinstance(statements, list) and statements:
                setattr(node, block, [each for each in statements if not _is_remark(each)] or [ast.Pass()])
        return node


def _is_remark(statement: ast.AST) -> bool:
    """A docstring, or any other string that stands alone and so does nothing."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant | ast.JoinedStr)


def has_remarks(source: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return any(token.type == tokenize.COMMENT for token in tokens) or any(map(_is_remark, ast.walk(ast.parse(source))))


def blind(source: str) -> str:
    try:
        return ast.unparse(_WithoutRemarks().visit(ast.parse(source))) + "\n"
    except RecursionError as error:
        raise StrategyError("The strategy is nested too deeply to be read. Split its longest expression.") from error


REVIEW_TABLES = ("labels", "label_counts")
"""The review adds these later."""


def package(context: Context, trial: str) -> None:
    store, training = context.store, context.history.training(trial)
    if store.get(ev.EvidencePackaged, trial):
        return
    split_gain(context, trial)
    context.announce(trial, "packaging evidence")
    measured = gather(context, training, context.in_loop, training_job(context, training), context.pool)
    trained, examined = store.need(ev.Trained, training), measured.examined
    recorded = Training(trained.result, examined.consumed, partial(_rerun, context, training))
    own = context.task.contract.evidence(binding_for(context, training), context.bench_for(trial), recorded)
    tables = measured.tables(*map(checked_table, own))
    if len({table.name for table in tables}) < len(tables):
        names = ", ".join(table.name for table in tables)
        raise AdeError(f"Two tables of evidence have one name: {names}. Rename the one that the contract adds.")
    store.append(
        ev.EvidencePackaged(
            key=trial,
            strategy=blind(store.need(ev.StrategyAdmitted, trial).strategy.source),
            tables=tuple(store_table(store.files, trial, table) for table in tables),
            realization=_realization(context, trained, examined),
            validity=measured.validity,
        )
    )


def _realization(context: Context, trained: ev.Trained, examined: Examined) -> RealizationCheck:
    """Training may have followed the strategy to the letter, and the strategy have changed nothing."""
    training = TrainingId(trained.key)
    trial = training.subject
    if trial == BASELINE or examined.realization.verdict != "verified":
        return examined.realization
    untested = "so this Trial is no test of its idea."
    baseline = context.store.need(ev.Trained, TrainingId.of(BASELINE, training.seed_name))
    if trained.result.language != baseline.result.language:
        # A chat template is a program, and could work out the answers itself.
        reason = "It saved another tokenizer or chat template than the baseline does, so more than its weights differ."
        return RealizationCheck(verdict="deviated", reason=reason)
    if (trained.result.weights or trained.checkpoint) == (baseline.result.weights or baseline.checkpoint):
        return RealizationCheck(verdict="no_op", reason=f"It ended on the baseline's very weights, {untested}")
    unshaped = binding_of(context, trial).model_copy(update={"reward_source": None})
    if examined.plain_advantages and unshaped == binding_of(context, BASELINE):
        return RealizationCheck(verdict="no_op", reason=f"It changed no advantage in any group, {untested}")
    return examined.realization


def _rerun(context: Context, training: TrainingId, binding: Binding) -> TrainResult | None:
    """A Trial that has been trained and scored is not lost to a training that it is only compared with."""
    partner = TrainingId.of(BASELINE, training.seed_name)
    if (baseline := context.store.get(ev.Trained, partner)) and binding == binding_for(context, partner):
        return baseline.result
    try:
        return rerun(context, training, binding)
    except (JobFailed, BudgetSpent):
        return None


def checked_table(table: object) -> Table:
    """A contract may be anyone's code, and a record that is stored in another shape could never be cited."""
    if not isinstance(table, Table):
        raise AdeError(f"The contract's `evidence` gave a {type(table).__name__}. Return a list of `ade.Table`.")
    where = f"The contract's table {table.name!r}"
    if not table.name.isidentifier() or table.name in REVIEW_TABLES:
        raise AdeError(f"{where} needs another name: one word, and none of {', '.join(REVIEW_TABLES)}.")
    if not (isinstance(table.records, dict) and all(isinstance(each, dict) for each in table.records.values())):
        raise AdeError(f"""{where} needs its records by key, as in `{{"0": {{"drawn": 3}}}}`.""")
    if table.review_share:
        raise AdeError(f"{where} sets `review_share`, which is for ADE's own tables. Leave it out.")
    try:
        json.dumps(table.records, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AdeError(f"{where} cannot be stored: {error}. Use plain values, and None for NaN.") from error
    return table
