"""What a report says of a Trial is enough to judge it, is true, and can be opened by its id."""

import csv
import io
import re

import pytest

from ade.records import events as ev
from tests.support.faults import unlucky_baseline
from tests.support.runs import history_of

CITED = re.compile(r"\b(?:L\d+-P\d+(?:-T\d+(?:/F\d+)?)?|M\d+\.\d+|baseline/F\d+)\b")


@pytest.fixture(scope="module")
def won(quick):
    return quick.run(around=unlucky_baseline(), confirm={"enabled": True})


def test_the_winners_report_says_that_it_won_and_what_confirmation_made_of_it(won, ade_command):
    report = ade_command("show", won.folder, won.summary.best)[1]
    assert "This Trial won the Run" in report
    assert won.summary.verdict.partition(":")[0] in report.splitlines()[2]
    table = ade_command("report", won.folder, "--table", "held-out")[1]
    fresh = list(csv.DictReader(io.StringIO(table)))[-1]
    assert (fresh["verdict"], fresh["fresh_seeds"]) == (won.summary.confirmation.verdict, "2")


def test_every_id_that_a_report_cites_opens(sound_run, ade_command):
    cited = {name for path in sound_run.folder.rglob("*.md") for name in CITED.findall(path.read_text())}
    assert {"L1-P1", "L1-P1-T1", "M1.1"} <= cited
    assert [name for name in sorted({*cited, "L1-P1-T1/F1"}) if ade_command("show", sound_run.folder, name)[0]] == []


def test_the_built_in_findings_are_few_and_none_counts_nothing(sound_run):
    history = history_of(sound_run.folder)
    findings = history.analysis("baseline").findings
    assert len(history.store.need(ev.RunMemoryPublished, "baseline").added) <= 3 < len(findings) <= 7
    assert all(each.citations[0].figures.get("yes") != 0 for each in findings)
    assert not [each for each in findings if "From the first update to the last" in each.claim]
    supported = [item.text for each in history.store.all(ev.Audited) for item in each.audit.supported]
    assert not [text for text in supported if "labels agree" in text]
