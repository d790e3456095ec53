"""NYTimes800k (Tran et al. 2020), from its dump restored into a MongoDB server.

The dump holds FaceNet's and the object detector's features, which go into one .npz file per
picture. The server is only read. No message repeats the URI, as it may hold a password.
"""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sources.files import ImageFolder, split_named
from support.console import UserError, notice, progress
from support.corpus import Article, Picture
from support.corpus_writer import CorpusWriter
from support.tally import Tally

DATABASE = "nytimes"
FACE_WIDTH, OBJECT_WIDTH = 512, 2048
SECTION_FIELDS = ("type", "text", "hash", "url", "facenet_details.embeddings")
ARTICLE_FIELDS = ["split", "headline.main", *(f"parsed_section.{f}" for f in SECTION_FIELDS)]
BATCH = 100  # small, as the server drops a cursor that is idle for ten minutes
RESTORE = "restore the dump with: mongorestore --gzip --archive=nytimes-2020-04-21.gz"


def build(writer: CorpusWriter, uri: str, images: Path | None = None) -> None:
    """`images` is the folder of <hash>.jpg files that comes with the dump."""
    folder = ImageFolder(writer, images)
    skipped = Tally()
    with connect(uri) as database:
        total = database.articles.estimated_document_count()
        if not total:
            raise UserError(f"the database has no articles; {RESTORE}")
        if not database.objects.estimated_document_count():
            notice("The database has no object features, so no picture gets any object.")
        records = database.articles.find({}, ARTICLE_FIELDS, sort=[("_id", 1)], batch_size=BATCH)
        for record in progress(records, total=total, desc="articles"):
            try:
                article = read_article(record, database, folder, skipped)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise UserError(
                    f"article {record['_id']} is not in NYTimes800k's format "
                    f"({type(error).__name__}: {error}); delete it, or {RESTORE}"
                ) from error
            if article:
                writer.add(article)
    skipped.report("Left out", "{count:,} {reason}")
    folder.report()


def read_article(
    record: dict[str, Any], database: Any, folder: ImageFolder, skipped: Counter[str]
) -> Article | None:
    split = split_named(record.get("split"), f"article {record['_id']}")
    if not split:
        skipped["article(s) with no split"] += 1
        return None
    blocks: list[str | Picture] = []
    for section in record.get("parsed_section") or []:
        text = " ".join((section.get("text") or "").split())
        if section["type"] == "paragraph":
            blocks.append(text)
        elif section["type"] == "caption" and not text:
            skipped["picture(s) with no caption"] += 1
        elif section["type"] == "caption":
            features = save_features(section, database, folder.writer)
            path = folder.copy(f"{section['hash']}.jpg")
            blocks.append(Picture(path, text, url=section.get("url") or "", features=features))
    title = (record.get("headline") or {}).get("main") or ""
    article = Article(str(record["_id"]), split, title, tuple(blocks))
    if not article.pictures:
        skipped["article(s) with no captioned picture"] += 1
        return None
    return article


def save_features(section: dict[str, Any], database: Any, writer: CorpusWriter) -> str:
    """Faces keep their stored order, which is MTCNN's: the largest first."""
    name = section["hash"]
    if not name.replace("-", "").isalnum():
        raise ValueError(f"{name!r} is not an image's hash")
    faces = (section.get("facenet_details") or {}).get("embeddings")
    objects = (database.objects.find_one({"_id": name}) or {}).get("object_features")
    relative = f"features/{name}.npz"
    target = writer.place(relative)
    if faces or not target.exists():  # an image can be in several articles, its faces in one
        np.savez(target, faces=matrix(faces, FACE_WIDTH), objects=matrix(objects, OBJECT_WIDTH))
    return relative


def matrix(rows: list[list[float]] | None, width: int) -> np.ndarray:
    """(len(rows), width), and (0, width) where nothing was found."""
    array = np.array(rows, np.float32) if rows else np.zeros((0, width), np.float32)
    if array.shape[1:] != (width,) or not np.isfinite(array).all():
        raise ValueError(f"its features are not rows of {width} finite numbers")
    return array


@contextmanager
def connect(uri: str) -> Iterator[Any]:
    """The URI's database. pymongo's own messages are dropped: they can quote the password."""
    if not uri.startswith(("mongodb://", "mongodb+srv://")):
        raise UserError(f"the source must be a server's mongodb:// address; first {RESTORE}")
    try:
        import pymongo
        from pymongo import errors
    except ImportError:
        raise UserError("NYTimes800k needs pymongo; run: pip install pymongo") from None
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # an unknown option
            client: Any = pymongo.MongoClient(uri)
        database = client.get_default_database(DATABASE)
    except (errors.PyMongoError, ValueError, UserWarning):
        raise UserError(
            "the MongoDB address is not valid; write mongodb://[USER:PASSWORD@]HOST[:PORT]"
            "[/DATABASE], with any : / ? # @ % in the password percent-encoded"
        ) from None
    try:
        with client:
            yield database
    except errors.ConnectionFailure:
        raise UserError(
            "the MongoDB server does not answer; start mongod, and check the host and the port"
        ) from None
    except errors.PyMongoError as error:
        cause = (getattr(error, "details", None) or {}).get("codeName", type(error).__name__)
        raise UserError(
            f"the MongoDB server refused ({cause}); check the user, the password and "
            "?authSource=, and that the user may read the database"
        ) from None
