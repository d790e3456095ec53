"""The statistics of ConCaps Table 1 for a corpus, beside the paper's figures for DM800K."""

from collections import Counter
from collections.abc import Sequence

from support.console import progress
from support.corpus import SPLITS, Corpus
from support.entities import Tagger

MAX_TAGGED = 20_000  # captions, spread over the corpus: enough for whole percentages
PARTS_OF_SPEECH = {  # the row's name and the paper's figure
    "NOUN": ("nouns", "18%"),
    "VERB": ("verbs", "15%"),
    "PRON": ("pronouns", "2%"),
    "PROPN": ("proper names", "14%"),
    "ADJ": ("adjectives", "5%"),
}
PAPER_SPLITS = {"train": "163,728", "val": "10,222", "test": "8,806"}

Row = tuple[str, str, str]  # what, ours, the paper's


def count_rows(corpus: Corpus) -> tuple[list[Row], list[str]]:
    """The rows that need no tagger, and the captions. Lengths are in words between spaces."""
    captions: list[str] = []
    documents: Counter[str] = Counter()
    words = 0
    for article in corpus:
        documents[article.split] += 1
        captions += [picture.caption for picture in article.pictures]
        words += sum(len(paragraph.split()) for paragraph in article.paragraphs)
    caption_words = sum(len(caption.split()) for caption in captions)
    rows = [
        ("Average number of images per document", f"{len(captions) / len(corpus):.2f}", "4.45"),
        ("Number of images", f"{len(captions):,}", "813,476"),
        ("Number of documents", f"{len(corpus):,}", "182,756"),
        *((f"  {split}", f"{documents[split]:,}", PAPER_SPLITS[split]) for split in SPLITS),
        ("Average document length", f"{words / len(corpus):.0f}", "578"),
        ("Average caption length", f"{caption_words / len(captions):.0f}", "22"),
    ]
    return rows, captions


def sample(captions: Sequence[str]) -> list[str]:
    size = min(len(captions), MAX_TAGGED)
    return [captions[index * len(captions) // size] for index in range(size)]


def tag_rows(captions: Sequence[str], tagger: Tagger) -> list[Row]:
    """A row shows "-" if the tagger knows no parts of speech."""
    counts: Counter[str] = Counter()
    for start in progress(range(0, len(captions), 256), desc="tagging"):
        batch = captions[start : start + 256]
        for caption, tags in zip(batch, tagger.tag(batch)):
            words = [word for word in tags.words if word.label not in ("PUNCT", "SPACE")]
            counts.update(word.label for word in words)
            counts["tagged"] += len(words)
            counts["words"] += len(caption.split())
            counts["in entities"] += sum(
                len(caption[e.start : e.end].split()) for e in tags.entities
            )
            counts["captions"] += 1
            counts["with entities"] += bool(tags.entities)

    def share(part: str, whole: str) -> str:
        return f"{counts[part] / counts[whole]:.0%}" if counts[whole] else "-"

    return [
        ("% of caption words that are", "", ""),
        *(
            (f"  {row}", share(tag, "tagged"), paper)
            for tag, (row, paper) in PARTS_OF_SPEECH.items()
        ),
        ("  named entities", share("in entities", "words"), "18%"),
        ("% of captions with named entities", share("with entities", "captions"), "70%"),
    ]


def format_table(rows: list[Row]) -> str:
    lines = [("", "This corpus", "The paper's"), *rows]
    return "\n".join(f"{what:<38}{ours:>12}{paper:>13}".rstrip() for what, ours, paper in lines)
