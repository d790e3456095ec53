import json
import shutil
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import corpus
from support.console import UserError
from support.corpus import ARTICLES, Article, Corpus, Picture, split_by_hash
from support.corpus_writer import write_corpus
from support.manifest import MANIFEST

PICTURE = Picture("images/é 1.jpg", "A pier.", "Gulls.", "Oda", "u", ((1, 2, 3, 4),), (), "f.npz")
FIRST = Article("a", "val", "Café", ("Boats\u2028sail.", PICTURE, Picture("2.jpg", split="test")))
SECOND = Article("b", "train", "", (Picture("3.jpg"),))
LINES = [json.dumps(corpus.article_record(a), ensure_ascii=False) for a in (FIRST, SECOND)]


def read(folder, content):
    (folder / ARTICLES).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Corpus(folder)


def write(out, *articles, overwrite=False):
    with write_corpus(out, overwrite) as writer:
        for article in articles:
            writer.add(article)


def with_block(block):
    return json.dumps({"id": "c", "blocks": [block]})


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\n \r\n"])
def test_a_bom_and_line_ends_change_nothing(tmp_path, mark, end):
    fingerprint = read(tmp_path, "\n".join(LINES)).fingerprint
    found = read(tmp_path, mark + end.join(LINES) + end)
    assert list(found) == [found[0], found[1]] == [FIRST, SECOND]
    assert (len(found), found.fingerprint) == (2, fingerprint)


def test_the_fingerprint_follows_the_text(tmp_path):
    before = read(tmp_path, LINES[0]).fingerprint
    assert read(tmp_path, LINES[0].replace("pier", "quay")).fingerprint != before


def test_a_line_written_by_hand(tmp_path):
    blocks = [{"type": "paragraph", "text": " "}, {"type": "image", "path": "images\\1.jpg"}]
    line = json.dumps({"id": 7, "title": None, "blocks": blocks, "year": 1999})
    expected = Article("7", split_by_hash("7"), "", (Picture("images/1.jpg"),))
    assert read(tmp_path, line)[0] == expected


def test_the_hash_splits_75_10_15():
    counts = Counter(split_by_hash(str(number)) for number in range(10_000))
    assert counts == pytest.approx({"train": 7500, "val": 1000, "test": 1500}, abs=120)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[1][:-1], "not valid JSON"),
        (LINES[0], "line 1 has the id 'a' too"),
        ("[]", "must be a JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ('{"blocks": []}', 'no "id"'),
        ('{"id": "c"}', '"blocks" must be a list'),
        ('{"id": "c", "split": "dev", "blocks": []}', "not train, val or test"),
        (with_block("Text."), 'needs the "type"'),
        (with_block({"type": "paragraph"}), 'no "text"'),
        (with_block({"type": "image", "caption": 3}), '"caption" must be a string'),
        (with_block({"type": "image", "faces": [1, 2, 3, 4]}), '"faces" must be'),
        (with_block({"type": "image", "faces": [[3, 0, 1, 4]]}), '"faces" must be'),
        (with_block({"type": "image", "objects": [[0, 0, 1, float("inf")]]}), '"objects" must'),
        (with_block({"type": "image", "objects": [[0, 0, 1, 10**400]]}), '"objects" must'),
    ],
)
def test_a_broken_line_is_named(tmp_path, line, cause):
    with pytest.raises(UserError, match=f"line 3: .*{cause}.*; mend or delete"):
        read(tmp_path, f"{LINES[0]}\n\n{line}\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "is empty"),
        ('{"id": "é"}'.encode("cp1252"), "line 1: not UTF-8"),
        (LINES[0].encode("utf-16"), "is UTF-16"),
        (b" " * 1001, "line 1: longer than"),
    ],
    ids=["empty", "cp1252", "utf-16", "long"],
)
def test_an_unreadable_file(tmp_path, monkeypatch, content, cause):
    for module in ("corpus", "corpus_writer"):
        monkeypatch.setattr(f"support.{module}.MAX_LINE_BYTES", 1000)
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


@given(st.text(min_size=1).map(lambda text: f"a{text}z"))
def test_any_text_is_read_as_written(tmp_path_factory, text):
    out = tmp_path_factory.mktemp("corpus")
    article = Article(text, "test", text, (text, Picture("1.jpg", text)))
    write(out, article, SECOND)
    assert list(Corpus(out)) == [article, SECOND]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_build_leaves_the_old_corpus_and_nothing_else(tmp_path, failure):
    write(tmp_path / "old", FIRST)
    for name in ("old", "new"):
        with pytest.raises(failure), write_corpus(tmp_path / name, overwrite=True) as writer:
            writer.add(SECOND)
            raise failure
    assert list(tmp_path.iterdir()) == [tmp_path / "old"]
    assert list(Corpus(tmp_path / "old")) == [FIRST]


@pytest.mark.parametrize(
    ("articles", "cause"),
    [
        ([FIRST, FIRST], "two articles have the id"),
        ([Article("c", "", "", ("Text.",))], "no article has a picture"),
        ([Article("c", "dev", "", (PICTURE,))], "article 'c'"),
    ],
)
def test_bad_articles_are_not_written(tmp_path, articles, cause):
    with pytest.raises(UserError, match=cause):
        write(tmp_path / "out", *articles)
    assert not list(tmp_path.iterdir())


def write_files(out, *names):
    with write_corpus(out, overwrite=True) as writer:
        for name in names:
            writer.place(name).write_text("ours")
        writer.add(Article("a", "test", "", tuple(map(Picture, names))))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_overwriting_takes_only_our_own_files(tmp_path, has_manifest):
    out, mine = (
        tmp_path / "out",
        dict.fromkeys(["notes.txt", "run/best.pt", "images/x.jpg"], "mine"),
    )
    write_files(out, "images/1.jpg", "images/2/2.jpg")
    old = contents(out)
    if not has_manifest:
        (out / MANIFEST).unlink()
    (out / "run").mkdir()
    for name in mine:
        (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(UserError, match="add --overwrite"):
        write(out, SECOND)
    with pytest.raises(UserError, match="in the way of .*x.jpg"):
        write_files(out, "images/x.jpg")
    assert contents(out) == before
    write_files(out, "images/1.jpg")
    new = {"images/1.jpg": "ours", ARTICLES: (out / ARTICLES).read_text()}
    assert contents(out) == mine | new and len(Corpus(out)[0].pictures) == 1
    assert contents(tmp_path / "out.old1") == ({} if has_manifest else old)


def test_overwriting_follows_no_link(tmp_path):
    write_files(tmp_path / "out", "images/1.jpg")
    shutil.move(tmp_path / "out/images", tmp_path / "album")
    (tmp_path / "out/images").symlink_to(tmp_path / "album")
    write_files(tmp_path / "out", "features/1.npz")
    assert (tmp_path / "album/1.jpg").is_file()


def test_a_corpus_written_by_hand_is_not_overwritten(tmp_path):
    write(tmp_path, FIRST)
    read(tmp_path, with_block({"type": "image", "path": "images/1.jpg"}))
    with pytest.raises(UserError, match="by hand"):
        write(tmp_path, SECOND, overwrite=True)
    assert Corpus(tmp_path)[0].id == "c"


def splits_by_caption(articles):
    splits = defaultdict(set)
    for article in articles:
        for picture in article.pictures:
            splits[picture.caption].add(picture.split or article.split)
    return splits


@given(st.lists(st.lists(st.sampled_from("abcdefghij"), min_size=1, max_size=3), min_size=1))
def test_where_we_choose_no_picture_is_in_two_splits(tmp_path_factory, pictures):
    out = tmp_path_factory.mktemp("corpus")
    with write_corpus(out) as writer:
        for n, names in enumerate([["a"], ["b"], *pictures]):
            for name in names:  # each article has its own copy
                writer.place(f"{n}/{name}").write_text(name)
            blocks = tuple(Picture(f"{n}/{name}", name) for name in names)
            writer.add(Article(str(n), {0: "val", 1: "test"}.get(n, ""), "", blocks))
    splits = splits_by_caption(Corpus(out))
    assert {len(each) for each in splits.values()} == {1}
    assert (splits["a"], splits["b"]) == ({"val"}, {"test"})


def test_articles_that_share_a_picture_go_together_but_a_logo_ties_none(tmp_path):
    def line(n):
        names = ["logo", f"own {n}", f"pair {n // 2}"]
        blocks = [{"type": "image", "path": name, "caption": name} for name in names]
        return json.dumps({"id": n, "blocks": blocks})

    found = read(tmp_path, "\n".join(map(line, range(120))))
    splits = splits_by_caption(found)
    assert {len(each) for each in splits.values()} == {1} and splits["logo"] == {"train"}
    assert {article.split for article in found} == {"train", "val", "test"}
    assert all(
        splits[f"own {n}"] == splits[f"pair {n // 2}"] == {found[n].split} for n in range(120)
    )


def test_other_files_are_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for out in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(UserError, match="is not a corpus"):
            write(out, FIRST, overwrite=True)
    assert (tmp_path / "thesis.tex").read_text() == "mine"


def test_files_that_appear_during_the_build_are_kept(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(UserError, match="is not a corpus"), write_corpus(out) as writer:
        writer.add(FIRST)
        out.mkdir()
        (out / "thesis.tex").touch()
    assert sorted(tmp_path.rglob("*")) == [out, out / "thesis.tex"]


def test_a_later_build_clears_an_unfinished_one_and_never_mixes_with_it(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(UserError, match="another build"), write_corpus(out, True) as writer:
        writer.add(FIRST)
        writer.place("early.jpg").touch()
        assert not out.exists()
        write(out, SECOND)
        writer.place("late.jpg").touch()
    assert list(Corpus(out)) == [SECOND]
    assert sorted(tmp_path.rglob("*")) == [out, out / MANIFEST, out / ARTICLES]
