import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ade.report.text import fenced, inline, printable

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PUNCTUATION = st.text("\\`*_[]()<>!#+-=|~&$:;. \n1a", min_size=1, max_size=12).filter(str.strip)


def shows_as_plain_text(text):
    blocks = MARKDOWN.parse(inline(text))
    assert [block.type for block in blocks] == ["paragraph_open", "inline", "paragraph_close"]
    assert [(part.type, part.content) for part in blocks[1].children] == [("text", " ".join(text.split()))]


@pytest.mark.parametrize(
    "text",
    [
        "**bold** _and_ `code` ~~gone~~ &amp;",
        "[link](page.html) ![image](pixel.png) <img src=x> <b>",
        "[name]: page.html",
        "# heading\n\n- item\n---",
        ">5 of them",
        "1. first",
        "2) second",
        "-3.0 [-5.1, +0.2] for all_wrong_rescue, 3 * 4 * 5",
    ],
)
def test_markup_shows_as_the_text_that_it_is(text):
    shows_as_plain_text(text)


@given(PUNCTUATION)
def test_any_punctuation_shows_as_the_text_that_it_is(text):
    shows_as_plain_text(text)


def test_code_cannot_close_its_own_fence():
    source = "x = '''\n```\n# heading\n````\n'''"
    assert [(block.type, block.content) for block in MARKDOWN.parse(fenced(source, "python"))] == [
        ("fence", source + "\n")
    ]


def test_nothing_that_a_terminal_would_obey_is_printed():
    assert printable("a\x1b[2J\rb\x9b\u202e\ud800 é→\n") == "a\\x1b[2J\\rb\\x9b\\u202e\\ud800 é→\n"
