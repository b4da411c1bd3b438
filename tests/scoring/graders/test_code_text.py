import pytest

from ade.scoring.graders.code_blocks import extract_code, is_body


@pytest.mark.parametrize(
    ("response", "code"),
    [
        ("First\n```python\na\n```\nthen\n```\nb\n```\nDone.", "b"),
        ("```python\r\n    a\r\n\r\n\tb \r\n```", "    a\n\n\tb "),
        ("1. Run:\n   ```py\n   if a:\n       b\n   ```", "if a:\n    b"),
        ("~~~\na\n```\n~~~", "a\n```"),
        ("````\n```\na\n```\n````", "```\na\n```"),
        ("```\ndef f():\n    '''\n    ```\n    '''\n```", "def f():\n    '''\n    ```\n    '''"),
        ("```\na\n```\n```python\ncut of", "a"),
        ("Here:\n```python\na", "a"),
        ("    return 1\n", "    return 1\n"),
        ("<think>\n```\ndraft\n```\n</think>\n```\na\n```", "a"),
        ("<think>\n```\ndraft\n```", None),
        ("```\n```", None),
        (" \n", None),
    ],
)
def test_the_code_is_the_last_block_with_its_whitespace(response, code):
    assert extract_code(response) == code


def test_only_an_indented_first_statement_makes_a_body():
    assert is_body("\n# add\n\treturn a + b")
    assert not is_body("  # add\ndef f():\n    return 1")
