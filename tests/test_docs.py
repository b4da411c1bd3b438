import re
import shlex
from pathlib import Path

import pytest

import ade
from ade.cli.main import parser
from ade.research.experiment_os import ACTIONS
from scripts import generate_docs

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [*(ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")), *sorted(DOCS.rglob("*.md"))]
SOURCE_FOLDERS = ("ade", "benchmarks", "examples", "scripts", "tests")
PATH = re.compile(rf"(?<![\w/.-])(?:docs|{'|'.join(SOURCE_FOLDERS)})/[\w./*-]*[\w*]")


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return re.sub(r"^(`{3,}).*?^\1$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        yield (page.parent / target).resolve() if target else page, anchor


@pytest.mark.parametrize("page", generate_docs.PARTS, ids=name_of)
def test_what_is_generated_from_the_code_is_current(page):
    assert page.read_text() == generate_docs.current(page), "run python -m scripts.generate_docs"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_between_pages_leads_somewhere(page):
    for path, anchor in links(page):
        assert path.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {index} - {path for path, _ in links(index)} == set()


def test_every_path_that_a_page_or_a_source_file_names_exists():
    sources = [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*.py")]
    named = {(name_of(file), path) for file in (*PAGES, *sources) for path in PATH.findall(file.read_text())}
    assert len(named) > 100
    assert sorted((file, path) for file, path in named if not any(ROOT.glob(path))) == []


def test_every_public_name_loads_and_is_listed():
    listed = re.findall(r"`(\w+)[`(]", (DOCS / "api.md").read_text())
    assert [name for name in ade.__all__ if name not in listed or not getattr(ade, name)] == []


def test_every_action_of_open_research_is_listed():
    page = (DOCS / "reference" / "actions.md").read_text()
    assert [name for name in ACTIONS if f"`{name}`" not in page] == []


def test_every_command_in_a_block_is_one_that_ade_takes():
    blocks = re.findall(r"```.*?```", "".join(page.read_text() for page in PAGES), flags=re.DOTALL)
    lines = re.findall(
        r"^(?:\$ )?ade (.*?)(?: (?:&&|\||>) .*)?$", "\n".join(blocks).replace("\\\n", ""), flags=re.MULTILINE
    )
    assert len(lines) > 50
    for line in lines:
        parser().parse_args(["1" if word == "N" else word for word in shlex.split(line, comments=True)])
