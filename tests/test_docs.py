import re
import shlex
from pathlib import Path

import pytest

import ade
from ade.cli.main import parser
from scripts import document_configuration

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_table_of_keys_is_current():
    assert document_configuration.PAGE.read_text() == document_configuration.page(), (
        "run scripts/document_configuration.py"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_between_pages_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_public_name_loads_and_is_listed():
    listed = re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "api.md").read_text())
    assert [name for name in ade.__all__ if name not in listed or not getattr(ade, name)] == []


def test_every_command_in_a_block_is_one_that_ade_takes():
    blocks = re.findall(r"```.*?```", "".join(page.read_text() for page in PAGES), flags=re.DOTALL)
    lines = re.findall(
        r"^(?:\$ )?ade (.*?)(?: (?:&&|\||>) .*)?$", "\n".join(blocks).replace("\\\n", ""), flags=re.MULTILINE
    )
    assert len(lines) > 50
    for line in lines:
        parser().parse_args(["1" if word == "N" else word for word in shlex.split(line, comments=True)])
