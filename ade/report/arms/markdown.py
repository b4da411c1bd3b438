"""A comparison's `report.md`, and the card of an arm's exported model."""

from ade.memory.history import History
from ade.records.summary import Summary
from ade.report.arms.summary import ARM_HEADINGS, arm_row, arms_of, comparison_result
from ade.report.markdown import card_facts, render
from ade.report.run_facts import run_facts


def comparison_report(history: History, summary: Summary) -> str:
    return render("arms", **run_facts(history, summary), headings=ARM_HEADINGS, rows=list(map(arm_row, summary.arms)))


def arm_card(history: History, name: str, adapter: bool) -> str:
    spec = next(arm for arm in history.config.compare.arms if arm.name == name)
    arm = next(each for each in arms_of(history) if each.name == name)
    facts = card_facts(history, history.config.of_arm(spec))
    return render("arm_card", **facts, arm=arm, verdict=comparison_result(history), adapter=adapter)
