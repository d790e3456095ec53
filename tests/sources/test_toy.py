import re

import numpy as np
from PIL import Image, ImageColor

from sources import toy
from sources.toy_pictures import SKINS
from support.corpus import Corpus


def test_captions_need_the_text_for_names_and_the_picture_for_the_rest(tiny):
    corpus, hooded = Corpus(tiny.corpus), 0
    assert toy.is_toy(corpus)
    for article in corpus:
        text = " ".join(article.paragraphs)

        def named(names, where):
            return {name for name in names if re.search(rf"\b{name}\b", where)}

        captions = " ".join(picture.caption for picture in article.pictures)
        for names, in_text in ((sum(toy.CAST.values(), ()), 3), (toy.CITIES, 2)):
            assert len(named(names, text)) == in_text and len(named(names, captions)) == 1
            assert named(names, captions) < named(names, text)
        assert not named(toy.ACTIONS, text)
        assert 1 <= len(article.pictures) <= 5 and any(p.faces for p in article.pictures)
        for picture in article.pictures:
            assert named(toy.ACTIONS, picture.caption) == named(toy.ACTIONS, picture.description)
            hooded += not picture.faces
    assert hooded > 0


def test_a_guest_keeps_one_skin_colour_within_an_article(tiny):
    palette = np.array([ImageColor.getrgb(skin) for skin in SKINS])

    def skin(picture):
        """The one that most pixels of the head have. A face's box has room for a hat around it."""
        face = Image.open(tiny.corpus / picture.path).crop(picture.faces[0]).resize((34, 35))
        pixels = np.array(face.crop((11, 22, 23, 31))).reshape(-1, 1, 3)
        return (abs(pixels - palette).max(2) < 12).sum(0).argmax()

    seen = [[skin(p) for p in article.pictures if p.faces] for article in Corpus(tiny.corpus)]
    assert all(len(set(skins)) == 1 for skins in seen)
    assert len({skins[0] for skins in seen if len(skins) > 1}) > 1
