"""The blind ranking: the page, in a real browser if there is one, and the scores."""

import json
import shutil
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments import ranking
from experiments.ranking_scores import ASPECTS, alpha, mean_rank
from pipeline.concaps import Captioner
from support.console import UserError
from support.corpus import Corpus
from support.corpus_writer import write_corpus

MARKUP = '</script><img src=x onerror="document.title=1"> &amp; {{ 7*7 }}'
NAN = float("nan")


def run(*words):
    ranking.main(list(map(str, words)))


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory):
    """Two runs, with the captions that they write, and a page of three articles."""
    folder = tmp_path_factory.mktemp("ranking")
    with write_corpus(folder / "corpus") as writer:
        for article in Corpus(tiny.corpus):
            blocks = [
                b if isinstance(b, str) else replace(b, path=str(tiny.corpus / b.path))
                for b in article.blocks
            ]
            writer.add(replace(article, split="test", title=MARKUP, blocks=(MARKUP, *blocks)))
    runs = [shutil.copytree(tiny.concaps_run, folder / "walrus"), tiny.train(folder / "narwhal")]
    written, write = [], Captioner.write

    def marked(*arguments):
        texts = [record["generated"] for record in write(*arguments)]
        written.append([f"{text} {len(written)}.{i} {MARKUP}" for i, text in enumerate(texts)])
        return [{"generated": text} for text in written[-1]]

    asked = ["make", *runs, "--articles", 3, "--data", folder / "corpus", "--out"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Captioner, "write", marked)
        run(*asked, folder / "page.html")
    return folder, asked


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.slow
def test_the_page_is_seeded_names_no_run_and_replaces_nothing(made, tmp_path):
    folder, asked = made
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        run(*asked, tmp_path / f"{name}.html", "--seed", seed)
    a, b, c = ((tmp_path / f"{name}.html").read_text() for name in "abc")
    assert a == b != c and not any(word in a for word in ("walrus", "narwhal", folder.name))
    for words, message in (
        ([*asked, folder / "page.html"], "exists"),
        (["make", asked[1], "--out", tmp_path / "d.html"], "give 2 to 9"),
        (["make", asked[1], asked[1], "--out", tmp_path / "d.html"], "the same run"),
    ):
        with pytest.raises(UserError, match=message):
            run(*words)


@pytest.mark.slow
def test_a_rater_with_a_keyboard_and_a_narrow_screen(made, browser, tmp_path, capsys):
    folder = made[0]
    page, events = browser.new_page(viewport={"width": 320, "height": 640}, offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", events.append)
    page.goto(address := (folder / "page.html").as_uri())
    assert page.title() == "Rank the captions" and MARKUP in page.inner_text("h2")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 27

    # This rater finds the first run more informative, the second more coherent, and neither better.
    page.keyboard.press("Tab")
    page.keyboard.type("Zoë")
    page.keyboard.press("Tab")  # to the article's text
    page.keyboard.press("Tab")
    sets = [section.inner_text() for section in page.locator("section").all()]
    assert all(text.count(MARKUP) == 3 for text in sets)
    page.keyboard.type("".join("121" if " 0." in text else "211" for text in sets))
    page.reload()
    assert page.inner_text("#progress") == "3 of 3 done" and page.input_value("#rater") == "Zoë"
    with page.expect_download() as download:
        page.press("#save", "Enter")
    download.value.save_as(file := tmp_path / "answers.json")
    assert set(json.loads(file.read_bytes())) == {"page", "rater", "answers"}
    assert set(events) == {address}

    capsys.readouterr()
    run("score", folder / "page.key.json", file, "--json")
    systems = json.loads(capsys.readouterr().out)["systems"]
    ranks = [[cell["rank"] for cell in systems[str(each)].values()] for each in made[1][1:3]]
    assert ranks == [[1, 2, 1.5], [2, 1, 1.5]]

    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#clear")
    page.reload()
    page.click("#next")
    assert page.inner_text("#progress") == "0 of 3 done"
    assert page.evaluate("document.activeElement.name") == "1A-informativeness"


@pytest.fixture
def score(tmp_path, capsys):
    """Three systems, shown in every order."""
    orders = list(permutations(range(3)))
    key = {"page": "p", "systems": list("xyz"), "articles": [{"order": o} for o in orders]}
    (tmp_path / "key").write_text(json.dumps(key))

    def scored(*changes):
        for n, change in enumerate(changes):
            answers = [
                {"article": number, "aspect": aspect, "ranks": [system + 1 for system in order]}
                for number, order in enumerate(orders, 1)
                for aspect in ASPECTS
            ]
            change(file := {"page": "p", "rater": f"R{n}", "answers": answers})
            (tmp_path / str(n)).write_text(json.dumps(file))
        run("score", tmp_path / "key", *(tmp_path / str(n) for n in range(len(changes))))
        return capsys.readouterr()

    return scored


def test_the_table_undoes_the_orders_and_names_what_is_missing(score):
    out, err = score(
        lambda f: f["answers"].pop(), lambda f: f["answers"][0].update(ranks=[1, None, 2])
    )
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert rows[0] == "2 rater(s), 6 articles, 2 answer(s) missing and left out"
    assert rows[3:7] == [
        *(name + f" {n}.00 [{n}.00, {n}.00]" * 3 for n, name in enumerate("xyz", 1)),
        "Raters' agreement 1.00 1.00 1.00",
    ]
    assert "0 is missing overall for article(s) 6." in err
    assert "1 is missing informativeness for article(s) 1." in err


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda f: f.update(page="q"), "1 answers another page"),
        (lambda f: f.update(rater=" r0"), "1 repeats the rater ' r0'"),
        (lambda f: f.pop("answers"), "holds no answers"),
        (lambda f: f["answers"].append(f["answers"][4]), "'coherence' for article 2 is repeated"),
        (lambda f: f["answers"][0].update(article=7), "article 7 is not on the page"),
        (lambda f: f["answers"][0].update(aspect=["wit"]), "is not on the page"),
        (lambda f: f["answers"][0].update(ranks=[1, 2, 4]), "needs 3 ranks from 1 to 3"),
    ],
)
def test_foreign_and_repeated_answers_are_refused(score, change, message):
    with pytest.raises(UserError, match=message):
        score(dict, change)


@given(st.lists(st.tuples(*[st.sampled_from([1, 1.5, 2, 3, NAN])] * 3), min_size=1, max_size=8))
def test_alpha_equals_its_definition_by_pairs(things):
    rated = [[value for value in thing if not np.isnan(value)] for thing in things]
    rated = [values for values in rated if len(values) > 1]

    def disagreement(values):
        return sum((a - b) ** 2 for a, b in permutations(values, 2)) / (len(values) - 1)

    by_chance = disagreement(sum(rated, []))
    expected = pytest.approx(1 - sum(map(disagreement, rated)) / by_chance) if by_chance else None
    assert alpha(np.array(things).T) == expected


def test_the_interval_counts_articles_and_not_raters():
    ranks = np.random.default_rng(0).integers(1, 4, 200).astype(float)
    half = 1.96 * ranks.std() / 200**0.5
    found = mean_rank(np.stack([ranks] * 5))  # five raters who agree add nothing
    assert found["interval"] == pytest.approx([ranks.mean() - half, ranks.mean() + half], abs=0.015)
