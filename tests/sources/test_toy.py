import re

from sources import toy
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
