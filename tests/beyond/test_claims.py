"""A caption's names and figures: what they are worth, and whether its text has them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.claims import CLAIM, claims, invents

SOURCES = ["The War", "In the 1950s, the U.S. backed Ngo Dinh Diem.", "Two foes met Ho Chi Minh."]
BITS = ["Ann", "Lee", "of", "U.S.", "A.", "Half", "1,200", "20th", "B612", "İzmir", *"-(),._    "]


def test_a_name_is_as_weak_as_its_weakest_word():
    chance = {"Ann": 0.9, "Lee": 0.5, "1920": 0.1, "The": 0.0}
    assert claims("The map of Ann Lee, in 1920.", chance) == pytest.approx(0.2 - 0.2)
    assert claims("The map of Ann.", chance) == pytest.approx(0.6)


def test_figures_count_in_words_too_and_are_read_whole():
    text = "Two stones often fell 1,200 miles on the U.S. in the 1990s."
    assert CLAIM.findall(text) == ["Two", "1,200", "miles", "U.S.", "1990s"]


@pytest.mark.parametrize(
    "text, invented",
    [
        ("A portrait of Ho Chi Minh in the 1950s.", False),
        ("The two foes of Diem in the War.", False),
        ("A portrait of Ho Chi Minh Diem.", True),
        ("A portrait of Ngo Din.", True),
        ("A portrait from 1950.", True),
        ("A portrait of three foes.", True),
    ],
)
def test_a_claim_must_stand_whole_in_a_source(text, invented):
    assert invents(text, SOURCES) == invented


@given(st.lists(st.sampled_from(BITS) | st.text(max_size=3)).map("".join))
def test_a_quotation_invents_nothing_and_any_claim_can_be_weighed(text):
    assert not invents(text, ["A title", text])
    assert claims(text, {}) == pytest.approx(-0.3 * len(CLAIM.findall(text)))
