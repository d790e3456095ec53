"""report.html shows what the models did, and nothing else."""

import base64
import io
import json
import re
import shutil
from dataclasses import replace
from itertools import chain, product
from statistics import fmean
from unittest import mock

import numpy as np
import pytest
import tiny as stand_ins
import torch
import torch.nn.functional as F
from lxml import html
from PIL import Image
from playwright.sync_api import sync_playwright
from serving import serve

import caption
import pipeline.mssrd
import report.page
from pipeline.examples import examples_of
from pipeline.runs import Run
from pipeline.trained import System, load_captioner
from report import curves, lattice, traces
from report.page import report_page
from support.console import UserError
from support.corpus import Article, Corpus, Picture, article_record
from support.device import CPU
from support.entities import Span, Tagger, Tags, load_tagger

HOSTILE = """</script><script>alert(1)</script> "><img src=x onerror='alert(2)'> {{ 7*7 }} {% x"""


@pytest.fixture(scope="module")
def concaps(tiny):
    return load_captioner(Run(tiny.concaps_run), CPU, beam=3, span=0)


@pytest.fixture(scope="module")
def mssrd(tiny):
    return load_captioner(Run(tiny.mssrd_run), CPU)


@pytest.fixture(scope="module")
def articles(tiny):
    return [examples_of(article, tiny.corpus) for article in Corpus(tiny.corpus)]


@pytest.fixture(scope="module")
def window(articles):
    return max(articles, key=len)[:3]


@pytest.fixture
def page(tmp_path):
    """The parsed report, which is also in r.html. Its run has no log unless the test writes one."""

    def write(captioner, articles, records=None, **more):
        config, pictures = captioner.config, captioner.inputs.pictures
        system = System(config.model, None, config, pictures, Run(tmp_path), captioner)
        records = records or captioner.write(articles)
        (tmp_path / "r.html").write_bytes(report_page(system, articles, records, **more))
        return html.parse(tmp_path / "r.html").getroot()

    return write


@pytest.fixture(scope="module")
def tab():
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program).new_page(offline=True)


def said(element):
    return " ".join(element.text_content().split())


def weights(elements):
    return [float(element.get("style").removeprefix("--w:").strip(";")) for element in elements]


def article_of(folder, *blocks, title=""):
    return examples_of(Article("a", "test", title, blocks), folder)


@pytest.mark.parametrize("prompt", [(0,), (2, 0)])
@torch.no_grad()
def test_a_tokens_attention_is_that_of_the_step_which_predicts_it(prompt):
    model, _ = stand_ins.concaps(stand_ins.TOKENS._replace(prompt=prompt), dropout=0)
    memory, tokens = traces.one_image(model.remember(stand_ins.encoded(4)), 1), [5, 6, 7]
    found = traces.attention(model.decoder, memory, tokens)
    assert not any(module._forward_hooks for module in model.modules())

    real, calls = F.scaled_dot_product_attention, []

    def watched(queries, keys, values, mask, dropout):
        identity = torch.eye(keys.shape[2]).expand(*keys.shape[:2], -1, -1)
        calls.append(real(queries, keys, identity, mask)[0, :, -1, mask.flatten()])
        return real(queries, keys, values, mask, dropout)

    with mock.patch.object(F, "scaled_dot_product_attention", watched):
        model.decoder(torch.tensor([[[*prompt, *tokens[:2]]]]), memory)
    for i, name in enumerate(memory[0]):
        torch.testing.assert_close(found[name][2], torch.cat(calls[i::4]).mean(0))


def test_byte_pairs_are_joined_into_words(tiny):
    pieces = tiny.tokenizer.encode("Zoë Quixote,\nin 東京")
    words = [word for word, _ in traces.whole_words(tiny.tokenizer, pieces)]
    assert words == ["<s>", "Zoë", " Quixote,", "\nin", " 東京", "</s>"]


def test_the_scores_shown_explain_the_choice(tiny, window):
    settings = {"caption_beam": 27, "vertical_weight": 2.0, "horizontal_weight": 30.0}
    captioner = load_captioner(Run(tiny.concaps_run), CPU, beam=3, **settings)
    records = captioner.write([window])
    captions = [record["generated"] for record in records]
    trace = traces.trace_window(captioner, window, captions)
    model, (_, found, _) = captioner.model, captioner.search([window])

    @torch.no_grad()
    def total(path):
        states = found.states[[0, 1, 2], path]
        pairs = model.horizontal_score(states[[0, 0, 1]], states[[1, 2, 2]])
        single = found.scores[[0, 1, 2], path] + 2 * model.vertical_score(states)
        return (single.mean() + 30 * pairs.mean()).item()

    best = max(total(list(path)) for path in product(range(3), repeat=3))
    assert trace.totals == pytest.approx((total([0, 0, 0]), best), abs=1e-4)
    chosen = [each[i] for each, i in zip(trace.candidates, trace.choices)]
    assert [each.text for each in chosen] == captions
    assert [each[0].text for each in trace.candidates] == [record["beam"] for record in records]
    parts = [each.generation + 2 * each.vertical + 30 * each.horizontal for each in chosen]
    assert fmean(parts) == pytest.approx(best, abs=1e-4)
    for gaze, text in zip(trace.gazes, captions):
        assert gaze.words == text.split()
        sums = [sum(row) for row in chain(*gaze.weights.values())]
        assert sums == pytest.approx([1] * 4 * len(gaze.words), abs=1e-5)


def test_concaps_shows_the_search_and_the_first_entity_with_no_script(tiny, concaps, window, page):
    records = concaps.write([window])
    train = (article for article in Corpus(tiny.corpus) if article.split == "train")
    truth = next(p.caption for a in train for p in a.pictures if p.caption.startswith("The "))
    records[0] |= {"generated": truth, "references": [truth]}
    tagger = load_tagger(tiny.tagger)
    names = [truth[start:end] for start, end, _ in tagger.tag([truth])[0].entities]
    root = page(concaps, [window], records, tagger=tagger)
    main = root.find(".//main")
    assert len(main.find_class("candidate")) == 9 and said(main.find_class("truths")[0][0])
    assert window[0].article.paragraphs[0] in said(main.find_class("story")[0])
    texts, panel = root.find_class("texts")[0], root.find_class("attention")[0]
    assert list(map(said, texts.find_class("label"))) == ["reference", "plain beam", "two-level"]
    for reference in (texts[0], main.find_class("truths")[0][0]):
        assert list(map(said, reference.iter("mark"))) == names

    [word] = panel.xpath(".//input[@checked]")
    assert word.tail.strip(".,") == names[0].split()[0]
    [gaze, *_] = traces.trace_window(concaps, window, [r["generated"] for r in records]).gazes
    now = {name: np.array(rows[int(word.get("value"))]) for name, rows in gaze.weights.items()}
    for part, row in (("image", now["image"]), ("text", now["text"][1:-1])):
        assert weights(panel.find_class(part)[0]) == pytest.approx(100 * row / row.max(), abs=0.51)
    for part in ("faces", "objects"):
        boxes = panel.xpath(f".//rect[@class='{part}']")
        assert weights(boxes) == pytest.approx(100 * now[part][1:], abs=0.51)
        corners = [(int(box.get("x")), int(box.get("y"))) for box in boxes]
        given = getattr(window[0].picture, part)
        assert corners == [(max(0, round(x)), max(0, round(y))) for x, y, _, _ in given]


def test_in_a_browser_a_word_redraws_the_attention(concaps, window, page, tab, tmp_path):
    records, events = concaps.write([window], decode="greedy"), []
    assert page(concaps, [window], records).find(".//polyline") is None
    tab.on("pageerror", lambda error: events.append(error))
    tab.set_viewport_size({"width": 360, "height": 640})
    tab.goto((tmp_path / "r.html").as_uri())
    tab.get_by_text("More of this article").click()
    words = tab.locator(".attention").first.locator("label")
    assert words.all_inner_texts() == records[0]["generated"].split()
    words.nth(1).click()
    tab.keyboard.press("ArrowRight")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360 and not events
    items = html.fromstring(tab.content()).find_class("attention")[0].xpath(".//*[@data-w]")
    assert items and weights(items) == [int(item.get("data-w").split()[2]) for item in items]


@pytest.mark.parametrize("words", [1, 12, 200])
def test_five_pictures_and_their_paths_fit_a_projector(
    tiny, concaps, window, page, tab, tmp_path, words
):
    """The search is made up: eight candidates that differ at their ends, in two windows."""
    texts = [f"{'Wide ' * words}end{a}" for a in range(8)]
    choices = [0, 7, 1, 5, 0]
    searches = [choices[:3], choices[3:]]

    def searched(_, examples, *more):
        candidates = [traces.Candidate(text, -1.0, -10.0, -10.0) for text in texts]
        gazes = [traces.Gaze([], [], {})] * len(examples)
        return traces.Window([candidates] * len(examples), searches.pop(0), (-2.0, -1.0), gazes)

    article = article_of(tiny.corpus, "Text. " * 500, *[window[0].picture] * 5, title="Title " * 99)
    records = [{"generated": texts[a], "beam": texts[0], "references": [texts[a]]} for a in choices]
    with mock.patch.object(report.page, "trace_window", searched):
        page(concaps, [article], records, result={"cider": 1.0})
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.goto((tmp_path / "r.html").as_uri())
    boxes = [each.bounding_box() for each in tab.locator("main .picture, main p").all()]
    assert all(box["x"] + box["width"] <= 1280 and box["y"] + box["height"] <= 720 for box in boxes)
    assert tab.locator("main .picture").count() == 5 and not tab.locator("details[open]").count()

    # What lies under the middle of each level stretch of a path?
    under = """lines => lines.flatMap(line => [...line.points].filter((_, i) => i % 2).map(end => {
        const at = new DOMPoint(end.x - 0.43, end.y).matrixTransform(line.getScreenCTM());
        return document.elementFromPoint(at.x, at.y).closest(".candidate").innerText;
    }))"""
    for path, places in (("chosen", choices), ("plain", [0] * 5)):
        assert tab.locator(f"polyline.{path}").count() == 2
        found = tab.locator(f"polyline.{path}").evaluate_all(under)
        assert [int(re.search(r"end(\d)", text)[1]) for text in found] == places


def test_a_name_keeps_its_colour_and_a_change_and_a_quote_are_marked():
    def tag(texts):
        found = re.finditer("Ann Lee|Bo", texts[0])
        return [Tags([Span(*name.span(), "PERSON") for name in found], [])]

    tagger = Tagger("names", 0, tag)
    runs = lattice.marked("Ann Lee ran. It rained.", tagger, rival="Bo ran. It", quoted="It rained")
    assert "".join(text for text, marks in runs if marks.name) == "Ann Lee"
    assert [text for text, marks in runs if marks.differs] == ["Ann", "Lee", "rained"]
    assert "".join(text for text, marks in runs if marks.quoted) == "It rained"

    scored = [("Bo ran.", -1.0), ("Unfinished", -np.inf), ("Ann Lee ran.", -2.0)]
    candidates = [traces.Candidate(text, score, None, None) for text, score in scored]
    picture = {"reference": "Ann Lee sat.", "quoted": "", "candidates": candidates, "choice": 2}
    drawn = lattice.lattice([picture] * 2, tagger)
    assert drawn["names"] == ["Ann Lee", "Bo"] and list(drawn["columns"][0]) == [0, 2]


def test_it_opens_on_a_mended_article_and_counts_the_spoilt(tiny, concaps, window, page):
    story = ["ww"] * 8 + [
        "rw",
        "rw rr",
        "wo",
        "wr ww",
        "wr",
        "wr rr rr",
        "rr wr wr",
    ]  # right, wrong
    articles = [
        article_of(tiny.corpus, *[window[0].picture] * len(each.split()), title=each)
        for each in story
    ]
    records = [{"beam": a, "generated": b, "references": ["r"]} for a, b in " ".join(story).split()]
    with mock.patch.object(report.page, "trace_window", wraps=traces.trace_window) as traced:
        root = page(concaps, articles, records, result={"cider": 1.0})
    assert said(root.find(".//h2")) == "wr rr rr mended" and traced.call_count == 8
    tally = said(root.get_element_by_id("tally"))
    assert "Of 15 articles" in tally and "mended 3, spoilt 2, and otherwise changed 2." in tally
    folded = [said(each[0]) for each in root.find_class("example")]
    assert folded[:4] == ["wr ww changed", "rw rr spoilt", "ww", "rr wr wr mended"]


def test_a_huge_article_is_cut_around_its_change(tiny, concaps, window, page):
    blocks = chain(*((f"Part{i} " + "word " * 90, window[0].picture) for i in range(60)))
    records = [{"generated": "A kite.", "beam": "A kite."} for _ in range(60)]
    records[40]["beam"] = "A ball."
    root = page(concaps, [article_of(tiny.corpus, *blocks)], records)
    story = said(root.find_class("story")[1])
    assert len(root.findall(".//image")) == 5 and "Showing 5 of its 60" in said(root)
    assert "[Picture 41]" in story and len(story.split()) < report.page.ARTICLE_WORDS + 30
    assert [said(p)[:14] for p in root.find_class("totals")[0]] == [
        f"Pictures {n}–{n + 2}" for n in (37, 40, 43)
    ]
    assert "mended" not in said(root.get_element_by_id("tally"))  # there are no references


def test_the_gates_are_those_that_the_model_used(mssrd, window, page):
    used, select = [], mssrd.model.again.select

    def watched(*inputs):
        used.append(select(*inputs))
        return used[-1]

    with mock.patch.object(mssrd.model.again, "select", watched):
        records = mssrd.write([window[:1]])
    root = page(mssrd, [window[:1]], records)
    assert root.find_class("step")[0].getparent().tag == "main"
    assert len(used) == 2 and all(text in said(root) for text in records[0]["stages"])
    for step, selection in zip(root.find_class("step"), used, strict=True):
        words, regions = selection.words[0].tolist(), selection.regions[0].tolist()
        assert weights(step.find_class("gate")) == pytest.approx(regions + words, abs=0.0051)
        assert weights(step.iter("rect"))[::-1] == pytest.approx(regions, abs=0.0051)
    edits = [*report.page.edits(["a", "red", "ball"], ["a", "blue", "ball"])]
    assert edits == [("same", ["a"]), ("del", ["red"]), ("ins", ["blue"]), ("same", ["ball"])]


@pytest.mark.parametrize("boxes", [0, 5])
def test_regions_with_no_image_file(mssrd, page, tmp_path, boxes):
    arrays = {"regions": np.random.default_rng(0).random((5, mssrd.setup.widths["regions"]))}
    np.savez(tmp_path / "a.npz", **arrays | ({"boxes": [[1, 2, 30, 40]] * 5} if boxes else {}))
    captioner = pipeline.mssrd.Captioner(mssrd.inputs, replace(mssrd.setup, brought=["regions"]))
    root = page(captioner, [article_of(tmp_path, Picture(features="a.npz"))])
    step = root.find_class("step")[0]
    assert len(step.find_class("region")) == 5 and len(step.find_class("box")) == boxes
    assert "No image file" in said(root) and root.find(".//use") is None


def test_a_run_with_no_re_decoding_has_no_gates(mssrd, window, page):
    inputs = pipeline.mssrd.Inputs(replace(mssrd.config, stages=0), CPU)
    root = page(pipeline.mssrd.Captioner(inputs, mssrd.setup), [window])
    assert "stage 0" in said(root) and "no gates" in said(root) and not root.find_class("gate")


def test_scores_and_curves_of_any_captioner(tiny, mssrd, window, page, tmp_path):
    shutil.copy(tiny.mssrd_run / "log.jsonl", tmp_path)
    result = {"cider": 2.0, "meteor": None, "data": "toy", "split": "val", "synthetic": True}
    result |= {"notes": ["No Java."], "stages": [{"cider": 1.234}, {"cider": 2.0}]}
    result |= {"reference_agreement": 100 / 3}
    records = [{"generated": "A kite.", "references": ["A ball."]}]
    root = page(mssrd, [window[:1], []], records, result=result)
    rows = [list(map(said, row)) for row in root.iter("tr")]
    assert rows == [["", "METEOR", "CIDEr"], ["stage 0", "–", "1.23"], ["stage 1", "–", "2.00"]]
    for fact in ("synthetic corpus", "corpus toy", "agreement 33.33 ", "No Java.", "A kite."):
        assert fact in said(root)
    assert {"validation CIDEr", "SCST rewards"} < set(map(said, root.iter("figcaption")))


def test_a_long_log_is_binned_and_its_faults_are_skipped(tmp_path):
    log = tmp_path / "log.jsonl"
    assert curves.read_charts(log) == {}
    entries = [
        {"step": step, "phase": "cross-entropy" if step <= 9990 else "scst", "loss": step / 2}
        for step in range(1, 10_001)
    ]
    entries[4999]["val_cider"], entries[5000]["loss"] = 7.0, None
    log.write_text("".join(json.dumps(entry) + "\n" for entry in entries) + '{"step": 10001, "lo')
    charts = curves.read_charts(log)
    points = charts["loss (cross-entropy)"]["loss"]
    assert curves.POINTS / 2 < len(points) <= curves.POINTS
    assert all(loss == pytest.approx(step / 2) for step, loss in points)
    assert charts["loss (scst)"] == {"loss": [(9995.5, 4997.75)]}
    assert charts["validation CIDEr"] == {"val_cider": [(5000, 7.0)]}


@pytest.mark.parametrize("kind", ["concaps", "mssrd", "plain"])
def test_text_stays_text_and_nothing_is_fetched(concaps, mssrd, window, page, tmp_path, kind):
    name = "<script>'\"{{ 7*7 }}.jpg"
    shutil.copy(window[0].source.file, tmp_path / name)
    picture = replace(window[0].picture, path=name, credit=HOSTILE)
    more = {"concaps": {"beam": HOSTILE}, "mssrd": {"stages": [HOSTILE]}, "plain": {}}[kind]
    root = page(
        concaps if kind == "concaps" else mssrd,
        [article_of(tmp_path, HOSTILE, picture, title=HOSTILE)],
        [{"generated": HOSTILE, "references": [HOSTILE]} | more],
        result={"system": HOSTILE, "data": HOSTILE, "cider": 1.0, "notes": [HOSTILE]},
        tagger=load_tagger(concaps.config.ner),
    )
    assert said(root.find(".//h2")) == HOSTILE and name in said(root.findall(".//h4")[-1])
    assert f"reference {HOSTILE}" in said(root) and not root.xpath("//@onerror")
    scripts = ["alert" in script.text for script in root.iter("script")]
    assert scripts == [False]
    assert all(link.startswith(("data:image/", "#")) for link in root.xpath("//@src | //@href"))


def test_caption_inlines_a_fetched_picture_and_keeps_its_json(tiny, tmp_path, capsys):
    file, out, run = tmp_path / "a.json", tmp_path / "r.html", tiny.concaps_run
    out.write_bytes(report.page.SIGNATURE)
    capsys.readouterr()
    with serve() as server:
        picture = Picture(url=server.url("kite"), caption="SECRET", faces=(), objects=())
        file.write_text(json.dumps(article_record(Article("a", "test", "", (picture,)))))
        asked = [file, "--run", run, "--fetch", "--allow-private", "--json", "--report", out]
        caption.main(list(map(str, asked)))
    [result], root = json.loads(capsys.readouterr().out), html.parse(out).getroot()
    assert result["caption"] in root.xpath("//div[contains(@class, 'chosen')]/@title")
    assert picture.url in said(root)
    assert "SECRET" not in said(root) and "reference" not in said(root)
    jpeg = base64.b64decode(root.find(".//image").get("href").split(",")[1])
    assert Image.open(io.BytesIO(jpeg)).size == (256, 256)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nowhere/r.html", "not in a folder"),
        (".", "not a file"),
        ("link.html", "one of the files"),
        ("b.html", "not a report"),
    ],
)
def test_a_bad_report_path_fails_before_the_run_is_sought(tmp_path, name, cause):
    (tmp_path / "b.html").write_text("<p>Words.</p>")
    Image.new("RGB", (300, 300)).save(tmp_path / "a.jpg")
    (tmp_path / "link.html").symlink_to("a.jpg")
    with pytest.raises(UserError, match=cause):
        caption.main([str(tmp_path / "a.jpg"), "--run", "none", "--report", str(tmp_path / name)])


def test_a_missing_tagger_is_a_notice(concaps, tmp_path, capsys):
    config = replace(concaps.config, ner=str(tmp_path))
    assert caption.tagger_if_any(System("concaps", None, config, None)) is None
    assert "marks no entities" in capsys.readouterr().err
