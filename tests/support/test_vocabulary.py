from hypothesis import given
from hypothesis import strategies as st

from support.vocabulary import BytePairs, Words, common_words, split, used_pieces


def test_words_keep_case_and_punctuation_and_read_back_as_written():
    text = "A dog's red-brown ball (small), and the Dog's. It is 50% wet!"
    words = Words(common_words([text], 1))
    assert words.decode([*words.encode(text), words.tokens.end, 5, 0]) == text


def test_rare_words_and_literal_markers_are_unknown():
    words = Words(common_words(["a a b", "a c b"], 2))
    assert words.words[4:] == ["a", "b"]
    assert words.encode("a c </s>") == [4] + [words.unknown] * 5


@given(st.text(max_size=30))
def test_any_text_survives_byte_pairs_on_one_line(tiny, text):
    pairs = BytePairs(tiny.tokenizer)
    assert pairs.decode([*pairs.encode(text), pairs.tokens.end, 9]) == " ".join(text.split())


def test_a_trimmed_vocabulary_writes_what_it_was_made_from(tiny):
    text = "The chef flies a kite."
    pairs = BytePairs(tiny.tokenizer, used_pieces(tiny.tokenizer, [text]))
    assert pairs.tokens.size < 15 and pairs.decode(pairs.encode(text)) == text
    assert set(pairs.encode("Zq")) <= set(pairs.tokens.banned)


def test_endings_are_split_as_spacy_splits_them_and_closed_up_again():
    import spacy

    text = "The man's dogs don't run, and they're O'Neill's; it can’t be the girl’s. I'm SAM'S son."
    assert split(text, endings=True) == [token.text for token in spacy.blank("en")(text)]
    words = Words(common_words([text], 1, endings=True), endings=True)
    assert words.decode(words.encode(text)) == text
    assert split("man 's", endings=True) == ["man", "'s"] and split("man's") == ["man's"]
