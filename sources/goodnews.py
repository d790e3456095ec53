"""GoodNews (Biten et al. 2019), from its raw files.

The files do not say where in an article a picture stood, so the pictures come first: the text
around each is then the headline and the article's opening.
"""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sources.files import ImageFolder, read_json, split_named
from support.console import UserError, notice, progress
from support.corpus import Article, Picture
from support.corpus_writer import CorpusWriter
from support.tally import Tally

ARTICLE_FILES = ("captioning_dataset.json", "article_caption.json", "article+caption.json")
SPLIT_FILE = "img_splits.json"
URL_FILES = ("img_urls.json", "image_urls.json")


def build(
    writer: CorpusWriter, source: Path, images: Path | None = None, encoding: str | None = None
) -> None:
    """`source` is the articles' file or its folder; `images` defaults to images/ beside it."""
    file = source if source.is_file() else first_file(source, ARTICLE_FILES)
    if file is None:
        raise UserError(f"{source} has no {ARTICLE_FILES[0]}; give the folder of GoodNews's files")
    if images is None and (file.parent / "images").is_dir():
        images = file.parent / "images"
    folder = ImageFolder(writer, images)
    splits = read_splits(file.parent / SPLIT_FILE, encoding)
    urls = read_urls(first_file(file.parent, URL_FILES), encoding)

    skipped = Tally()
    for name, record in progress(read_object(file, encoding).items(), desc="articles"):
        title, paragraphs, captions = read_article(record, f"{file}, article {name}")
        pictures = []
        for index, caption in captions.items():
            image = f"{name}_{index}"
            if not caption:
                skipped.add("no caption", image)
            elif splits is not None and not splits.get(image):
                skipped.add(f"not in {SPLIT_FILE}", image)
            else:
                path, split = folder.copy(f"{image}.jpg"), splits[image] if splits else ""
                pictures.append(Picture(path, caption, url=urls.get(image, ""), split=split))
        if pictures:
            writer.add(Article(name, pictures[0].split, title, (*pictures, *paragraphs)))
    skipped.report("Left out", "{count:,} picture(s): {reason}, such as {name}")
    folder.report()


def read_article(record: Any, where: str) -> tuple[str, list[str], dict[str, str]]:
    """The headline, the paragraphs, and the captions by image index, in numerical order."""

    def text(value: Any, field: str) -> str:
        if not isinstance(value, str | None):
            raise UserError(f"{where}: {field} is not a string; mend or delete that article")
        return value or ""

    match record:
        case {"article": body, "images": dict(images)} if all(map(str.isdecimal, images)):
            headline = record.get("headline")
            title = headline.get("main") if isinstance(headline, dict) else headline
            lines = [" ".join(line.split()) for line in text(body, '"article"').splitlines()]
            captions = {i: clean(text(images[i], "a caption")) for i in sorted(images, key=float)}
            title = " ".join(text(title, "the headline").split())
            return title, [line for line in lines if line], captions
    raise UserError(
        f'{where}: needs "article", and "images" with the captions by number; '
        f"give the raw {ARTICLE_FILES[0]}"
    )


def clean(caption: str) -> str:
    """As the data set's authors do: no HTML, and nothing in square brackets."""
    caption = re.sub(r"<(br|/?p)\b[^<>]*>", " ", caption, flags=re.IGNORECASE)
    caption = re.sub(r"</?[A-Za-z][^<>]*>|\[[^\[\]]*\]", "", caption)
    return " ".join(html.unescape(caption).split())


def read_splits(file: Path, encoding: str | None) -> dict[str, str] | None:
    """The official split of each image, by <article>_<index>."""
    if not file.is_file():
        notice(
            f"There is no {file}, so the corpus is split by article; "
            "its scores can't be compared with published ones."
        )
        return None
    return {
        name: split_named(s, f"{file}, image {name}")
        for name, s in read_object(file, encoding).items()
    }


def read_urls(file: Path | None, encoding: str | None) -> dict[str, str]:
    """The address of each image, by <article>_<index>."""
    articles = read_object(file, encoding) if file else {}
    if not all(isinstance(urls, dict) for urls in articles.values()):
        raise UserError(f"{file} does not give addresses by article and number; remove that file")
    return {f"{name}_{i}": url for name, urls in articles.items() for i, url in urls.items()}


def read_object(file: Path, encoding: str | None) -> dict[str, Any]:
    content = read_json(file, encoding)
    if not isinstance(content, dict):
        raise UserError(f"{file} is not a JSON object keyed by id; give GoodNews's raw file")
    return content


def first_file(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)
