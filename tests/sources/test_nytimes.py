import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from building import prepared, refusal, save_image

from support.corpus import Article, Picture

FACES = np.random.default_rng(0).random((2, 512), np.float32)
OBJECTS = np.random.default_rng(1).random((3, 2048), np.float32)


def caption(name, text, **others):
    return {"type": "caption", "hash": name, "text": text, **others}


def with_faces(embeddings):
    return caption("aa", "Oda waves.", url="u", facenet_details={"embeddings": embeddings})


ARTICLES = [
    {"_id": "2", "split": "test", "parsed_section": [caption("aa", "Oda again.")]},
    {
        "_id": "1",
        "split": "valid",
        "headline": {"main": "Harbour opens"},
        "parsed_section": [
            {"type": "paragraph", "text": " Boats\ncame. "},
            with_faces(FACES.tolist()),
            caption("bb", " "),
            {"type": "paragraph", "text": "Gulls followed."},
            caption("cc", "A pier."),
        ],
    },
    {"_id": "3", "parsed_section": [caption("aa", "In no split.")]},
    {"_id": "4", "split": "train", "headline": {}},
]


@pytest.fixture(scope="module")
def pymongo():
    return pytest.importorskip("pymongo", reason="the optional pymongo is not installed")


@pytest.fixture(scope="module")
def server(pymongo, tmp_path_factory):
    """The host and port of a mongod of our own."""
    if not shutil.which("mongod"):
        pytest.skip("mongod is not on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = tmp_path_factory.mktemp("mongod")
    log = folder / "log"
    log.touch()
    options = ["--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket", "--logappend"]
    with subprocess.Popen(["mongod", *options, "--dbpath", folder, "--logpath", log]) as process:
        try:
            deadline = time.monotonic() + 120
            while b"Waiting for connections" not in log.read_bytes():
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"mongod did not start: {log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
    shutil.rmtree(folder)  # its journal takes 200 MB


@pytest.fixture
def database(pymongo, server):
    with pymongo.MongoClient(f"mongodb://{server}") as client:
        client.nytimes.articles.insert_many(ARTICLES)
        client.nytimes.objects.insert_one({"_id": "aa", "object_features": OBJECTS.tolist()})
        yield client.nytimes
        client.drop_database("nytimes")


def test_articles_with_their_stored_features(tmp_path, server, database, capsys):
    for name in ("aa", "cc"):
        save_image(tmp_path / f"jpg/{name}.jpg")
    out = tmp_path / "out"
    articles = prepared(out, "nytimes", f"mongodb://{server}", "--images", tmp_path / "jpg")
    oda = Picture("images/aa.jpg", "Oda waves.", url="u", features="features/aa.npz")
    pier = Picture("images/cc.jpg", "A pier.", features="features/cc.npz")
    assert articles == [
        Article("1", "val", "Harbour opens", ("Boats came.", oda, "Gulls followed.", pier)),
        Article("2", "test", "", (Picture(oda.path, "Oda again.", features=oda.features),)),
    ]
    with np.load(out / oda.features) as found, np.load(out / pier.features) as none:
        assert np.array_equal(found["faces"], FACES)
        assert np.array_equal(found["objects"], OBJECTS)
        assert (none["faces"].shape, none["objects"].shape) == ((0, 512), (0, 2048))
    notices = capsys.readouterr().err
    for reason in ("no split", "no caption.", "no captioned picture"):
        assert f"(s) with {reason}" in notices
    assert list(database.articles.find()) == ARTICLES


@pytest.mark.slow
def test_its_corpus_trains_and_evaluates_on_the_stored_features(tiny, tmp_path, server, database):
    database.articles.update_one({"_id": "1"}, {"$set": {"split": "train"}})
    for name in ("aa", "cc"):
        save_image(tmp_path / f"jpg/{name}.jpg")
    prepared(tmp_path / "out", "nytimes", f"mongodb://{server}", "--images", tmp_path / "jpg")
    assert tiny.trained_and_scored(tmp_path / "out", detector="never/loaded")["images"] == 1
    assert '"objects": 2048' in (tmp_path / "run/config.json").read_text()


@pytest.mark.parametrize(
    "section",
    [{"text": "No type."}, caption("../aa", "A path."), with_faces([[1.0, 2.0]])],
    ids=["type", "hash", "width"],
)
def test_a_record_of_another_shape_is_named(tmp_path, server, database, section):
    database.articles.insert_one({"_id": "5", "split": "train", "parsed_section": [section]})
    assert "article 5 is not in" in refusal(tmp_path / "out", "nytimes", f"mongodb://{server}")


def test_the_address_chooses_the_database(tmp_path, server, database):
    assert "mongorestore" in refusal(tmp_path / "out", "nytimes", f"mongodb://{server}/other")


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("mongodb://oda:secret@{}", "refused (AuthenticationFailed)"),
        ("mongodb://oda:secret@x@{}", "address is not valid"),
        ("mongodb://oda:secret@{}/?colour=red", "address is not valid"),
    ],
)
def test_no_message_holds_the_password(tmp_path, server, address, cause):
    message = refusal(tmp_path / "out", "nytimes", address.format(server))
    assert cause in message and "secret" not in message


def test_a_server_that_does_not_answer(tmp_path, pymongo):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"mongodb://127.0.0.1:{closed.getsockname()[1]}/?serverSelectionTimeoutMS=100"
        assert "start mongod" in refusal(tmp_path / "out", "nytimes", address)


def test_the_dump_itself_must_be_restored_first(tmp_path):
    assert "mongorestore" in refusal(tmp_path / "out", "nytimes", "nytimes-2020-04-21.gz")


def test_without_pymongo(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymongo", None)
    assert "pip install pymongo" in refusal(tmp_path / "out", "nytimes", "mongodb://")
