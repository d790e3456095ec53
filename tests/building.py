"""What the tests of the corpus sources share."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

import prepare
from support.console import UserError
from support.corpus import Corpus


def save_image(path, colour="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 6), colour).save(path)
    return path


def save_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), encoding="utf-8")


def tsv_line(name, regions, boxes):
    """One image of a bottom-up .tsv file."""
    arrays = [base64.b64encode(np.asarray(a, "<f4").tobytes()).decode() for a in (boxes, regions)]
    return "\t".join([name, "8", "6", str(len(regions)), *arrays]) + "\n"


def prepared(out, *arguments):
    """The articles that `prepare.py ARGUMENTS --out OUT` writes."""
    prepare.main([*map(str, arguments), "--out", str(out)])
    return list(Corpus(out))


def refusal(out, *arguments):
    """The message of a `prepare.py` that must fail in one line, with a cure, and write nothing."""
    with pytest.raises(UserError) as caught:
        prepared(out, *arguments)
    message = str(caught.value)
    assert "; " in message and "\n" not in message
    assert not list(out.parent.glob(f"*{out.name}*"))
    return message
