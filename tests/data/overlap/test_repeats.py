import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.data.overlap.repeats import duplicates, normal_form, overlap


@pytest.mark.parametrize("text", ["ZOË'S  3\napples ", "Zoe\u0308's 3\u00a0apples", "Zoë\u2019s \uff13 app\u200bles"])
def test_case_spacing_and_unicode_form_make_no_new_problem(text):
    assert normal_form(text) == "zoë's 3 apples"


@pytest.mark.parametrize(("one", "other"), [("2³", "23"), ("1 2", "12"), ("3-1", "3+1"), ("1½", "11/2")])
def test_different_mathematics_stays_different(one, other):
    assert normal_form(one) != normal_form(other)


@given(st.text())
def test_composed_and_decomposed_text_have_one_normal_form(text):
    assert normal_form(unicodedata.normalize("NFD", text)) == normal_form(f" {unicodedata.normalize('NFC', text)}\n")


def test_repeats_point_at_the_first_occurrence():
    assert duplicates(["a", "b", "A", " a"]) == {2: 0, 3: 0}
    assert overlap(["a", "b", "c"], ["x", "C", "c"]) == {2: 1}
