import pytest
from building import prepared, refusal, save_image, save_json

from support.corpus import Article, Picture, split_by_hash

ARTICLES = {
    "a": {
        "headline": {"main": "Harbour\xa0opens "},
        "article": "Boats came.\n\n Gulls  followed.",
        "images": {"10": "A pier.", "2": " <i>Oda</i> &amp; Vale,<br>left. [Page 3]", "3": "[x]"},
    },
    "b": {"headline": {"main": None}, "article": None, "images": {"0": "Rain.", "1": "Snow."}},
    "c": {"article": "No pictures.", "images": {}},
}


@pytest.fixture
def source(tmp_path):
    save_json(tmp_path / "raw/captioning_dataset.json", ARTICLES)
    for name in ("a_2", "a_10"):
        save_image(tmp_path / f"raw/images/{name}.jpg")
    return tmp_path / "raw"


def test_the_official_split_is_by_image_and_gets_a_warning(tmp_path, source, capsys):
    save_json(source / "img_splits.json", {"a_2": "train", "a_10": "test", "b_0": "val"})
    save_json(source / "img_urls.json", {"a": {"2": "u"}})
    first = Picture("images/a_2.jpg", "Oda & Vale, left.", url="u", split="train")
    second = Picture("images/a_10.jpg", "A pier.", split="test")
    assert prepared(tmp_path / "out", "goodnews", source) == [
        Article("a", "train", "Harbour opens", (first, second, "Boats came.", "Gulls followed.")),
        Article("b", "val", "", (Picture("", "Rain.", split="val"),)),
    ]
    notices = capsys.readouterr().err
    assert "1 article(s) have pictures in more than one split" in notices
    for words in ("1 picture(s): no caption", "1 picture(s): not in img_splits", "missing file (1"):
        assert words in notices


def test_without_the_split_file_articles_stay_whole(tmp_path, source, capsys):
    (source / "captioning_dataset.json").rename(source / "article+caption.json")
    articles = prepared(tmp_path / "out", "goodnews", source)
    assert [article.split for article in articles] == [split_by_hash("a"), split_by_hash("b")]
    assert [picture.split for a in articles for picture in a.pictures] == [""] * 4
    assert "can't be compared with published" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("captioning_dataset.json", [], "not a JSON object"),
        ("captioning_dataset.json", {"a": {"sentence": []}}, 'article a: needs "article"'),
        ("captioning_dataset.json", {"a": {"article": "", "images": {"0": 1}}}, "not a string"),
        ("img_splits.json", {"a_2": "holdout"}, "image a_2: the split is 'holdout'"),
        ("img_urls.json", {"a": ["u"]}, "does not give addresses"),
    ],
)
def test_a_wrong_file(tmp_path, source, name, content, cause):
    save_json(source / name, content)
    assert cause in refusal(tmp_path / "out", "goodnews", source)


def test_a_wrong_folder(tmp_path):
    assert "has no captioning_dataset.json" in refusal(tmp_path / "out", "goodnews", tmp_path)


def test_the_real_records(tmp_path, outside_data):
    articles = prepared(tmp_path / "out", "goodnews", outside_data / "goodnews")
    pictures = [picture for article in articles for picture in article.pictures]
    assert (len(articles), len(pictures)) == (4, 10)  # two of the 12 captions are blank
    assert all(article.paragraphs for article in articles)
    assert all((tmp_path / "out" / picture.path).is_file() for picture in pictures)


def test_a_given_encoding_is_obeyed(tmp_path):
    (tmp_path / "set").mkdir()
    text = '{"a": {"article": "Rain.", "images": {"0": "Łódź"}}}'
    (tmp_path / "set/captioning_dataset.json").write_bytes(text.encode("cp1250"))
    (article,) = prepared(tmp_path / "out", "goodnews", tmp_path / "set", "--encoding", "cp1250")
    assert article.pictures[0].caption == "Łódź"
