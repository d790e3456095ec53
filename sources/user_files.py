"""One file that caption.py is given: a page, a JSON article, or a bare image."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pages.page import SUFFIXES, read_page
from sources.collect import with_pictures
from sources.files import read_text
from support.console import UserError
from support.corpus import MAX_LINE_BYTES, Article, Picture, parse_article
from support.images import BadImage, load_image
from support.json_lines import blame, json_lines

CURE = "write UTF-8 JSON in the format of docs/data.md"


def read_articles(file: Path) -> list[Article]:
    """The file's articles, each with a picture at least. Paths start from the current folder."""
    if not file.is_file():
        cause = (
            "is a folder; name the files in it"
            if file.is_dir()
            else "does not exist; check the path"
        )
        raise UserError(f"{file} {cause}")
    if file.suffix.lower() in SUFFIXES:
        articles = [read_page(file)]
    elif file.suffix.lower() in (".json", ".jsonl"):
        articles = read_json(file)
    else:
        try:
            load_image(file)
        except BadImage as reason:
            raise UserError(
                f"{file}: {reason}; give an image, a page, a Word file, a .txt, a table or JSON"
            ) from None
        articles = [Article(file.name, "test", "", (Picture(str(file)),))]
    if not any(article.pictures for article in articles):
        raise UserError(
            f"{file} has no picture, so there is nothing to caption; give an article with one"
        )
    return [article for article in articles if article.pictures]


def read_json(file: Path) -> list[Article]:
    """One article in the corpus format, a list of them, or one a line. None needs an id."""
    if file.stat().st_size > MAX_LINE_BYTES:
        raise UserError(f"{file} is larger than {MAX_LINE_BYTES // 10**6} MB; split it")
    text, articles = read_text(file), list[Article]()
    parts = text.split("\n") if file.suffix.lower() == ".jsonl" else [text]
    for number, _, value in json_lines(parts, file, CURE):
        with blame(file, number, CURE):
            articles += [article(v, file) for v in (value if isinstance(value, list) else [value])]
    return articles


def article(record: Any, file: Path) -> Article:
    def located(picture: Picture) -> Picture:
        path, features = (
            name and str(file.parent / name) for name in (picture.path, picture.features)
        )
        return replace(picture, path=path, features=features)

    parsed = parse_article({"id": file.name} | record if isinstance(record, dict) else record)
    return with_pictures(parsed, located)
