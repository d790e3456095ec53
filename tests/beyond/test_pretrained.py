"""The captioner's rules, with scripted models; then the models, tiny but of the real classes."""

import json
import shutil
from itertools import product
from math import exp, log
from pathlib import Path
from random import Random

import pytest
import torch
from building import save_image
from matplotlib.cbook import get_sample_data
from PIL import Image
from tiny import weights

import caption
import concaps
from beyond import pretrained
from beyond import vlm as models_file
from beyond.pretrained import BACKGROUND, PROMPT, Candidate, Captioner
from beyond.vlm import SUBJECT, Models, Question, Sentence
from pipeline.examples import examples_of
from support.console import UserError
from support.corpus import Article, Picture

CPU = torch.device("cpu")
BOATS = "The first boats reached the harbour of Oda on Friday."
GULLS = "Gulls have nested on the old pier since 1950."
TAXES = "The council raised the mooring fee last spring."


class Scripted:
    """Says the same of every picture. A text's logit is that of the first key in it, or else 0."""

    def __init__(self, subjects, logits=None, background=()):
        self.said, self.logits = {SUBJECT: subjects, BACKGROUND: background}, logits or {}
        self.shown = {}

    def say(self, questions):
        self.shown |= {each.example.picture.path: each.prompt for each in questions}
        return [[Sentence(*each) for each in self.said[asked.opening]] for asked in questions]

    def match(self, example, texts):
        return [next((v for k, v in self.logits.items() if k in text), 0.0) for text in texts]


def article(*blocks, folder=Path()):
    return examples_of(Article("a", "test", "", blocks), folder)


def written(models, *blocks, kept=()):
    return Captioner(models).write([article(*blocks)], kept)


def test_a_caption_is_what_is_seen_and_the_sentence_that_matches():
    models = Scripted([("a boat.", -2.0)], {"boats": 3.0, "Gulls": -2.0, "council": -9.0})
    [record] = written(models, f"{GULLS} {BOATS} {TAXES}", Picture("1"))
    assert (record["generated"], record["quoted"]) == (f"A boat. {BOATS}", BOATS)
    assert [text in models.shown["1"] for text in (BOATS, GULLS, TAXES)] == [True, False, False]
    first, *others = record["candidates"]
    assert first["caption"] == record["generated"]
    assert first["score"] == pytest.approx(-2 + log(1 / 2) + log(1 / (1 + exp(-3))), abs=1e-4)
    assert [c["caption"] for c in others] == [f"A boat. {GULLS}", BOATS, GULLS, "A boat."]


@pytest.mark.parametrize(
    ("doubted", "expected", "quoted"),
    [(["owl"], BOATS, BOATS), (["boats"], "An owl.", ""), (["owl", "boats"], "", "")],
)
def test_a_part_that_siglip_doubts_is_left_out(doubted, expected, quoted):
    models = Scripted([("an owl.", -1.0)], dict.fromkeys(doubted, -6.0))
    [record] = written(models, BOATS, Picture("1"))
    assert (record["generated"], record["quoted"]) == (expected, quoted)
    assert ("boats" in doubted) == (models.shown["1"] == PROMPT)  # nor is the VLM told it


def test_an_unlikely_detail_does_not_win_by_pleasing_siglip():
    models = Scripted([("a boat.", -2.0), ("a boat of gold.", -6.0)], {"gold": 12.0})
    assert written(models, Picture("1"))[0]["generated"] == "A boat."


def test_of_equal_matches_the_nearest_paragraph_is_quoted():
    [record] = written(Scripted([]), TAXES, BOATS, Picture("1"), "Short.", GULLS)
    assert record["quoted"] == BOATS


@pytest.mark.parametrize(
    ("said", "passes"),
    [
        ("a boat in Oda.", True),
        ("a pier in 1950.", True),
        ("a boat in Venice.", False),
        ("a pier in 1914.", False),
        ("a boat in Bergen.", False),  # only the reference has that name
        ("a boat with a", False),
        ("a boat near St.", False),
        (".", False),
    ],
)
def test_the_vlm_must_finish_its_sentence_and_invent_no_name(said, passes):
    blocks = BOATS, Picture("1", caption="Bergen at dawn."), f"{GULLS} St. Ann sails too."
    [record] = written(Scripted([(said, -1.0)], {"Gulls": -1.0}), *blocks)
    assert record["generated"] == (f"A{said[1:]} {BOATS}" if passes else BOATS)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("an old man in uniform.", "An old person in uniform."),
        ("a man and a woman on a man-made lake.", "Two people on a man-made lake."),
        ("a boy and girl with a woman's dog.", "Two children with a person's dog."),
        ("men and women with a snowman.", "People with a snowman."),
    ],
)
def test_the_vlm_does_not_guess_at_man_or_woman_but_the_article_may_say(said, expected):
    quote = "A woman steered the first boat into the harbour."
    [record] = written(Scripted([(said, -1.0)]), quote, Picture("1"))
    assert record["generated"] == f"{expected} {quote}"


@pytest.mark.parametrize(
    "text",
    [
        "He sailed into the harbour on Friday.",
        "After a long week at sea in the north, she came home.",
        "However, the boats stayed in the harbour.",
        "But the boats stayed in the harbour all week.",
        "Sailors have long feared this stretch of coast.",
        "The boats are shown in Figure 3 at low tide.",
        "Why did the boats stay in the harbour?",
        "The harbour has three kinds of boats:",
        "“The boats will stay in the harbour.",
        "and the boats stayed in the harbour.",
        "Boats came.",
        "Boats " + "and boats " * 30 + "came.",
    ],
)
def test_a_sentence_that_cannot_stand_alone_is_not_quoted(text):
    assert written(Scripted([]), text, Picture("1"))[0]["generated"] == ""


@pytest.mark.parametrize(
    "picture",
    [
        Picture("1", caption=BOATS),
        Picture("1", caption=f"A calm day. {BOATS.upper()} (Photo: Oda)"),
        Picture("1", caption="boats reached the harbour of Oda"),
        Picture("1", description=BOATS),
    ],
)
def test_no_reference_is_quoted_nor_cut_out_of_a_sentence(picture):
    [record] = written(Scripted([], {"Gulls": -3.0}), f"{GULLS} {BOATS}", picture)
    assert [c["caption"] for c in record["candidates"]] == [GULLS]


@pytest.mark.parametrize(
    ("background", "logits", "expected"),
    [
        (("are trees.", -2.0), {}, "A dog on a beach. In the background there are trees."),
        (("are trees.", -5.0), {}, "A dog on a beach."),
        (("are trees.", -2.0), {"trees": -7.0}, "A dog on a beach."),
        (("is a beach.", -2.0), {}, "A dog on a beach."),
        (("is Paris.", -2.0), {}, "A dog on a beach."),
        (("are trees.", -2.0), {"trees": 0.0, "dog": -7.0}, ""),
    ],
)
def test_a_lone_picture_gets_its_background_if_that_is_sure_and_new(background, logits, expected):
    [record] = written(Scripted([("a dog on a beach.", -2.0)], logits, [background]), Picture("1"))
    assert (record["generated"], record["quoted"]) == (expected, "")


def test_no_sentence_is_used_twice_in_an_article_longer_than_a_window():
    pictures = [Picture(str(n)) for n in range(pretrained.WINDOW + 3)]
    models = Scripted([("a boat.", -1.0), ("a pier.", -2.0)])
    both = Captioner(models).write([article(f"{BOATS} {GULLS}", *pictures), article(Picture("x"))])
    text = " ".join(record["generated"] for record in both[:-1])
    assert [text.count(part) for part in ("A boat.", "A pier.", BOATS, GULLS)] == [1] * 4
    assert both[-1]["generated"] == "A boat."  # another article may say it again


def test_kept_captions_stay_and_are_not_repeated():
    models, mine = Scripted([("a boat.", -1.0), ("a pier.", -2.0)]), f"A boat. {BOATS}"
    pictures = map(Picture, "123")
    records = written(models, f"{GULLS} {BOATS}", *pictures, kept=["", mine, mine])
    assert [record["generated"] for record in records] == [f"A pier. {GULLS}", mine, mine]
    assert [record["quoted"] for record in records] == [GULLS, "", ""]
    assert models.shown.keys() == {"1"}


@pytest.mark.parametrize("seed", range(5))
def test_the_choice_is_the_best_of_all_that_share_no_sentence(seed):
    rng = Random(seed)
    window = [
        [*(Candidate((text,), "", -9 * rng.random()) for text in rng.sample("abc", 2))]
        + [pretrained.EMPTY]
        for _ in range(3)
    ]

    def worth(choice):
        chosen = [found[i] for found, i in zip(window, choice)]
        parts = [part for candidate in chosen for part in candidate.parts]
        return len(parts) == len(set(parts)), sum(candidate.score for candidate in chosen)

    assert worth(pretrained.together(window)) == max(map(worth, product(range(3), repeat=3)))


@pytest.fixture(scope="module")
def vlm(tmp_path_factory):
    """SmolVLM's classes with random weights, and a vocabulary so small that sentences end."""
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers

    special = ["<pad>", "<unk>", "<end_of_utterance>", "<image>"]
    vocabulary = {word: i for i, word in enumerate([*special, ".", "boat", "of", "there"])}
    words = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    named = dict(zip(("pad_token", "unk_token", "eos_token"), special))
    template = (
        "{% for m in messages %}{% for c in m.content %}{{ c.text or '<image>' }}{% endfor %}"
        "<end_of_utterance>{% endfor %}"
    )
    processor = hf.Idefics3Processor(
        hf.Idefics3ImageProcessor(size={"longest_edge": 32}, max_image_size={"longest_edge": 32}),
        hf.PreTrainedTokenizerFast(tokenizer_object=words, **named),
        image_seq_len=1,
        chat_template=template,
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "initializer_range": 0.3}
    config = hf.Idefics3Config(
        vision_config=sizes | {"image_size": 32, "patch_size": 16},
        text_config=sizes | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        image_token_id=vocabulary["<image>"],
        pad_token_id=0,
    )
    torch.manual_seed(0)
    model, folder = hf.Idefics3ForConditionalGeneration(config), tmp_path_factory.mktemp("vlm")
    model.generation_config.suppress_tokens = [0, 1, 2, 3, *range(8, len(processor.tokenizer))]
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def small(tiny, tmp_path, monkeypatch):
    """Work in a folder with two pictures and an empty cache, and with the tiny SigLIP."""
    monkeypatch.setattr(models_file, "SIGLIP", tiny.siglip)
    monkeypatch.setattr(models_file, "amp_type", lambda *_, **__: None)
    monkeypatch.setenv("CONCAPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    names = [save_image(tmp_path / f"{colour}.png", colour).name for colour in ("red", "blue")]
    return article(*map(Picture, names), folder=tmp_path)


def test_a_score_is_the_sentences_log_probability_given_its_own_picture(vlm, small):
    models = Models(CPU, vlm)
    processor, model = models.vlm
    prompts = ["A boat?", "Is there a boat of <image> there?"]  # of two lengths, in one batch
    said = models.say([Question(*each, SUBJECT) for each in zip(small, prompts)])
    assert said[0] != said[1]
    for example, prompt, found in zip(small, prompts, said):
        assert len({text for text, _ in found}) == pretrained.BEAMS
        for text, score in found:
            whole = f"<image>{prompt.replace('<image>', '')}<end_of_utterance>{SUBJECT} {text}"
            inputs = processor(text=whole, images=[example.source.image], return_tensors="pt")
            log_probs = model(**inputs).logits[0, :-1].log_softmax(-1)
            each = log_probs.gather(1, inputs.input_ids[0, 1:, None])
            length = len(processor.tokenizer.tokenize(text))
            assert score == pytest.approx(each[-length:].sum().item(), abs=1e-3)


def test_outputs_are_cached_until_the_picture_the_prompt_or_the_model_changes(vlm, small):
    folder = Path(shutil.copytree(vlm, "vlm"))

    def loads(prompt=PROMPT):
        models = Models(CPU, str(folder))
        models.say([Question(small[0], prompt, SUBJECT)]), models.match(small[0], ["A boat."])
        return {"vlm", "siglip"} & vars(models).keys()

    assert loads() == {"vlm", "siglip"}
    assert not loads()
    save_image(small[0].source.file, "green")
    assert loads() == {"vlm", "siglip"}
    assert loads("What is there?") == {"vlm"}
    (folder / "model.safetensors").touch()
    assert loads() == {"vlm"}


def test_a_model_that_cannot_be_asked_is_refused_in_one_line(vlm, small, tiny):
    shutil.copytree(vlm, "mute", ignore=shutil.ignore_patterns("chat_template*"))
    for name in ("mute", tiny.roberta):
        with pytest.raises(UserError, match=r"^could not load .*--vlm$"):
            caption.main(["red.png", "--vlm", name, "--device", "cpu"])


def test_the_command_marks_the_quote_in_json_the_sheet_and_the_report(vlm, small, capsys):
    Path("page.md").write_text(f"# Harbour\n\n{BOATS}\n\n![](red.png)\n")
    files = ["--out", "out.csv", "--report", "report.html"]
    caption.main(["page.md", "--vlm", vlm, "--device", "cpu", "--json", *files])
    [result] = json.loads(capsys.readouterr().out)
    assert result["quoted"] == BOATS and result["caption"].endswith(BOATS)
    headers, row = Path("out.csv").read_text("utf-8-sig").splitlines()
    assert headers.endswith(",quoted") and row.endswith(f",{BOATS}")
    assert BOATS in Path("report.html").read_text("utf-8").partition(">quoted</span>")[2]


def test_mssrd_learns_and_writes_behind_the_vlm(vlm, small, tiny, monkeypatch, capsys):
    monkeypatch.setattr(models_file, "VLM", vlm)
    monkeypatch.setattr(models_file, "PARAGRAPH_TOKENS", 6)
    settings = {"model": "mssrd", "first_stage": "pretrained", "steps": 2, "scst_steps": 0}
    run = tiny.train(Path("run"), **settings)
    assert not any(name.startswith("first.") for name in weights(run))
    capsys.readouterr()
    caption.main(["red.png", "--run", "run", "--json", "--device", "cpu"])
    [result] = json.loads(capsys.readouterr().out)

    processor, model = Models(CPU, vlm).vlm
    text = f"<image>{models_file.PARAGRAPH}<end_of_utterance>{SUBJECT}"
    inputs = processor(text=text, images=[small[0].source.image], return_tensors="pt")
    said = processor.decode(model.generate(**inputs, max_new_tokens=6, eos_token_id=2)[0, -6:])
    assert result["stages"][0] and said.startswith(result["stages"][0].lower())


@pytest.mark.slow
def test_python_loads_it_by_name(vlm, small, monkeypatch):
    from concaps.beyond import vlm as installed

    monkeypatch.setattr(installed, "SIGLIP", models_file.SIGLIP)
    Path("story.txt").write_text(BOATS)
    [result] = concaps.load("pretrained", vlm=vlm).caption("story.txt", "red.png")
    assert result["quoted"] == BOATS


@pytest.mark.slow
def test_the_real_models_see_a_uniform_and_quote_the_sentence_on_it(downloads, tmp_path):
    admiral = "Grace Hopper was a computer scientist and an admiral in the United States Navy."
    Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).save(tmp_path / "1.png")
    picture = Picture(str(tmp_path / "1.png"))
    write = pretrained.pretrained_system(None, CPU)
    alone, placed = write([article(picture), article(f"{admiral} {GULLS}", picture, TAXES)])
    assert "uniform" in alone["generated"] and "picture" not in alone["generated"]
    assert not {"man", "woman"} & set(alone["generated"].split())
    assert placed["quoted"] == admiral
