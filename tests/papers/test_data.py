from collections import Counter
from itertools import islice, pairwise
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import TOKENS

import data
from data import Group
from pipeline.inputs import nearest_text
from support.corpus import Article, Picture
from support.entities import Span


def numbers(text):
    """A tokenizer whose tokens can be read."""
    return [int(word.rstrip(".")) for word in text.split()]


def article(*blocks, title="99"):
    return Article("a", "train", title, blocks)


def test_the_text_is_centred_on_the_picture():
    story = article("1 2 3", "4 5", Picture(caption="77"), "6", Picture(caption="88"), "7 8 9")
    assert data.centred_text(story, 2, numbers, 7) == [99, 3, 4, 5, 6, 7, 8]
    assert data.centred_text(story, 4, numbers, 5) == [99, 5, 6, 7, 8]


def test_nearest_text_starts_with_the_paragraph_before():
    story = article("1", "2", "3 4", Picture(), "5", "6")
    assert nearest_text(story, 3, numbers, 50) == [3, 4, 99, 5, 2, 6, 1]
    assert nearest_text(story, 3, numbers, 4) == [3, 4, 99, 5]


@given(st.integers(0, 12), st.integers(0, 12), st.integers(2, 30))
def test_the_window_is_one_unbroken_stretch_and_wastes_no_room(before, after, limit):
    words = [str(n) for n in range(before + after)]
    story = article(*words[:before], Picture(), *words[before:], title="")
    text = data.centred_text(story, before, numbers, limit)
    assert len(text) == min(limit, before + after)
    assert all(b == a + 1 for a, b in pairwise(text))
    assert sum(n < before for n in text) >= min(before, limit // 2)
    assert sum(n >= before for n in text) >= min(after, limit // 2)


def test_no_caption_reaches_the_text_even_as_a_paragraph():
    story = article("1", "77", Picture(caption="77"), Picture(caption="88"), "88", "2")
    for around in (data.centred_text, nearest_text):
        assert sorted(around(story, 2, numbers, 50)) == [1, 2, 99]


def test_a_caption_is_cut_from_the_title_and_from_within_a_paragraph_but_a_name_stays():
    pictures = Picture(caption="7 7 7 7 7 8"), Picture(caption="5")
    story = article("1 7  7 7 7 7 8 2", *pictures, "5 3", title="7 7 7 7 7 8")
    for around in (data.centred_text, nearest_text):
        assert around(story, 1, numbers, 50) == [1, 2, 5, 3]


@pytest.mark.parametrize(
    "caption",
    ["Martin Luther King", "The red planet.", "Museum of the History of Science in Oxford"],
)
def test_a_name_or_a_phrase_goes_only_where_it_stands_alone(caption):
    story, name = article(Picture(caption=caption)), caption.rstrip(".")
    said = f"They saw {name} there. {name} was near."
    assert data.without_captions(said, story) == said
    assert data.without_captions(f"It rained. {name}. {said}", story) == f"It rained. {said}"
    assert data.without_captions(name, story) == ""


def test_a_long_caption_goes_from_within_a_sentence_and_across_sentences():
    story = article(Picture(caption="A ferry leaves the pier. It is dawn."))
    text = "Look: “A ferry leaves\nthe pier. It is dawn.” We waved."
    assert data.without_captions(text, story).endswith("“ We waved.")


def test_a_short_caption_of_two_sentences_goes_too():
    story = article(Picture(caption="Ann waves. Bo smiles."))
    assert (
        data.without_captions("They met. Ann waves. Bo smiles. Ann waves.", story)
        == "They met. Ann waves."
    )


def test_only_the_ends_of_a_huge_paragraph_are_tokenised():
    def counted(text):
        assert len(text) < 3 * data.REACH
        return numbers(text)

    story = article("1 " + "2 " * 10**6 + "3", Picture(), "4 " + "5 " * 10**6)
    assert data.centred_text(story, 1, counted, 5)[1:] == [2, 3, 4, 5]
    assert nearest_text(story, 1, counted, 2) == [1, 2]


def test_a_long_caption_is_cut_at_a_full_stop():
    assert data.shortened("One two. Three four. Five.", str.split, 4) == "One two. Three four."
    assert data.shortened("One two three. Four.", str.split, 2) == "One two three."


CAPTION = "Ann met Bo in Oslo with 3 dogs."
ENTITIES = [
    Span(0, 3, "PERSON"),
    Span(8, 10, "PERSON"),
    Span(14, 18, "GPE"),
    Span(24, 25, "CARDINAL"),
]


def test_the_pool_holds_distinct_entities_of_the_four_types():
    pool = data.entity_pool([(CAPTION, ENTITIES)] * 2)
    assert pool == {"PERSON": ["Ann", "Bo"], "GPE": ["Oslo"]}


@given(st.integers())
def test_a_fake_changes_every_entity_to_another_of_its_type(seed):
    pool = {"PERSON": ["Ann", "Bo", "Christopher"], "GPE": ["Oslo", "Rome"]}
    fake = data.fake_caption(CAPTION, ENTITIES, pool, Random(seed))
    first, met, second, rest = fake.split(" ", 3)
    assert first in ("Bo", "Christopher") and second in ("Ann", "Christopher")
    assert (met, rest) == ("met", "in Rome with 3 dogs.")
    assert fake == data.fake_caption(CAPTION, ENTITIES, pool, Random(seed))


def test_a_pool_with_no_other_name_gives_no_fake():
    assert data.fake_caption(CAPTION, ENTITIES, {"GPE": ["Oslo"]}, Random(0)) == CAPTION


def test_five_articles_of_three_images_make_a_batch():
    articles = [Group(n, (0, 2, 5)) for n in range(5)]
    assert sorted(next(data.window_batches(articles, 3, 15, seed=0))) == articles


@given(st.lists(st.integers(1, 9), min_size=1, max_size=9), st.integers(1, 4), st.integers(1, 16))
def test_batches_are_full_windows_are_neighbours_and_a_pass_uses_all_once(sizes, window, size):
    articles = [Group(n, tuple(range(count))) for n, count in enumerate(sizes)]
    batches = list(islice(data.window_batches(articles, window, size, seed=1), sum(sizes)))
    assert all(sum(len(group.positions) for group in batch) == size for batch in batches)
    groups = [group for batch in batches for group in batch]
    assert all(1 <= len(group.positions) <= window for group in groups)
    assert all(b == a + 1 for group in groups for a, b in pairwise(group.positions))
    seen = Counter([(g.article, p) for g in groups for p in g.positions][: sum(sizes)])
    assert seen == Counter((g.article, p) for g in articles for p in g.positions)


def test_the_seed_decides_the_batches_and_all_neighbours_meet():
    def batches(seed):
        articles = [Group(n, tuple(range(7))) for n in range(3)]
        return list(islice(data.window_batches(articles, 3, 15, seed), 30))

    assert batches(0) == batches(0) != batches(1)
    met = {pair for batch in batches(0) for group in batch for pair in pairwise(group.positions)}
    assert met == set(pairwise(range(7)))


def test_a_batch_frames_its_captions_and_knows_which_have_fakes():
    groups = [Group(7, (0, 1)), Group(9, (4,))]
    batch = data.make_batch(groups, [[5], [6, 7], [8]], [[9, 9], [6, 7], [4]], TOKENS)
    assert batch.captions[0].tolist() == [[0, 5, 2, 1], [0, 9, 9, 2]]
    assert batch.has_fake.tolist() == [True, False, True]
    assert (batch.window.tolist(), batch.article.tolist()) == ([0, 0, 1], [7, 7, 9])
