"""What `--dry-run` prints."""

import json

from rich import box
from rich.table import Table
from rich.text import Text

from ade.cli.screens import console
from ade.orchestrator.dry_run import DryRun, Gpus, Input
from ade.orchestrator.estimate import Budget, Estimate
from ade.report.text import printable
from ade.roles.programs.named import coding_agent


def print_dry_run(dry: DryRun, as_json: bool) -> None:
    if as_json:
        print(json.dumps(dry.model_dump(mode="json"), indent=2))
        return
    for note in dry.notes:
        print(printable(note))
    if dry.estimate:
        print(f"This Run would make up to {dry.estimate.trials} Trials and {dry.estimate.trainings} trainings.")
    if dry.budget:
        print(_budget(dry.budget))
    needs = [("GPUs", _gpus(dry.gpus) if dry.gpus else "none")]
    if dry.environments:
        needs.append(("engines", ", ".join(dry.environments)))
    if dry.estimate and dry.estimate.judged:
        calls = f"up to {dry.estimate.judged_a_trial:,} judgements a Trial, and {dry.estimate.judged:,} in all"
        needs.append(("Judge", calls))
    print("\nIt needs:")
    for name, what in [*needs, *((each.use, _input(each)) for each in dry.inputs)]:
        print(f"  {name:<19}{printable(what)}")
    print()
    if dry.estimate:
        _print_bill(dry.estimate)
    else:
        print("What its agents spend depends on what they choose to do. --max-cost is the hard limit.")
    if dry.lacks:
        print("\nBefore it can start:")
    for lack in dry.lacks:
        print(f"  - {printable(lack)}")
    print(f"\nWrote the configuration{' and these commands' if dry.commands else ''} to {printable(str(dry.folder))}")
    for command in dry.commands:
        print(f"  {command.script.relative_to(dry.folder)}")


def _budget(budget: Budget) -> str:
    limits = [f"{budget.samples:,} samples", f"{budget.experiments} experiments", f"{budget.workers} Workers"]
    limits += [f"{budget.reviews} reviews", *([f"{budget.seconds / 3600:.3g} hours"] if budget.seconds else [])]
    limits += [f"${budget.usd:.2f}"] if budget.usd else []
    return f"This open Run has a budget of {', '.join(limits[:-1])} and {limits[-1]}."


def _gpus(gpus: Gpus) -> str:
    parts = [f"{gpus.a_job} for each job" + (f", on {gpus.nodes} nodes" if gpus.nodes > 1 else "")]
    parts += [f"{gpus.scoring} of them score checkpoints"] if gpus.scoring else []
    parts += [f"{gpus.total} in all, for {gpus.jobs_at_once} jobs at once"] if gpus.jobs_at_once > 1 else []
    return "; ".join(parts)


def _input(needed: Input) -> str:
    rows = f", {needed.rows:,} rows" if needed.rows else ""
    return needed.name + rows + (f", K = {needed.samples}" if needed.samples else "")


def _print_bill(estimate: Estimate) -> None:
    if not estimate.lines:
        print("As configured, it calls no model that ADE can bill.")
        return
    table = Table("Role", "Model", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Input", "Cached input", "Output", "Dollars"):
        table.add_column(heading, justify="right")
    for line in estimate.lines:
        tokens = (f"{count:,}" for count in (line.usage.input, line.usage.cached_input, line.usage.output))
        table.add_row(
            line.role, Text(printable(line.model)), *tokens, "no price" if line.usd is None else f"{line.usd:.2f}"
        )
    console().print(table)
    total = "Set llm.prices to see dollars." if estimate.usd is None else f"About ${estimate.usd:.2f} in all."
    if any(coding_agent(line.model) for line in estimate.lines):
        total = "Name its model, as in claude-code:MODEL, to see dollars." if estimate.usd is None else total
        print(f"{total} A coding agent adds its own long prompt to each request, so it will use more. Give --max-cost.")
        return
    print(f"{total} A model that reasons at length or reads more will use more; --max-cost is the hard limit.")
