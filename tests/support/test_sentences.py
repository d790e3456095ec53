import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.sentences import sentences


@pytest.mark.parametrize(
    "expected",
    [
        ["The ferry left.", "Was it late?", "No!", "It was early."],
        ["Mr. Oda met Dr. J. R. Vale and John F. Kerr in St. Ives."],
        ["The U.S. Army left the U.S.", "The navy stayed."],
        ["It was built c. 1500 by Ana (r. 1490–1510).", "See Fig. 3 and No. 5."],
        ["She said no.", "Oda left at 3.30 p.m. on Friday."],
        ['"Why?" he asked.', '"It rains."', "(It did.)", "1999 was wet."],
        ["They waited... and waited.", "Émile came, e.g. On Time"],
        ["It ended World War I.", "Many went home."],
    ],
)
def test_sentences(expected):
    assert sentences(" ".join(expected)) == expected


def test_a_line_break_ends_a_sentence():
    assert sentences("A  title\r\n\nSome text. ") == ["A title", "Some text."]


@given(st.text(alphabet='aAU1.?!"( \n\u2028'))
def test_sentences_lose_no_word(text):
    found = sentences(text)
    assert all(found)
    assert " ".join(found).split() == text.split()
