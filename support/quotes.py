"""Find where a text quotes one of some captions, in time that does not grow with their number."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from support.sentences import sentences

QUOTED_WORDS = 6  # a shorter caption, such as a name, may well occur in the text by itself
WORD = re.compile(r"\w+")
MARKS = re.compile(r"[^\w\s]*")


class Quotes:
    def __init__(self, captions: Iterable[str]) -> None:
        self.captions = {tuple(WORD.findall(caption)) for caption in captions} - {()}
        self.lengths = defaultdict(set)  # of the captions that begin with these words
        for words in self.captions:
            if len(words) >= QUOTED_WORDS and not is_name(words):
                self.lengths[words[:QUOTED_WORDS]].add(len(words))

    def removed(self, text: str) -> str:
        """A caption goes where it is a whole paragraph or sentence, and a long one anywhere."""
        if tuple(WORD.findall(text)) in self.captions:
            return ""
        text, kept, done = " ".join(text.split()), [], 0
        found = list(WORD.finditer(text))
        words = tuple(word[0] for word in found)
        for i, word in enumerate(found):
            for n in sorted(self.lengths.get(words[i : i + QUOTED_WORDS], ()), reverse=True):
                if word.start() >= done and words[i : i + n] in self.captions:
                    kept.append(text[done : word.start()])
                    done = found[min(i + n, len(found)) - 1].end()
                    done += len(MARKS.findall(text[done : done + 9])[0])
        parts = sentences("".join([*kept, text[done:]]))
        split = [tuple(WORD.findall(part)) for part in parts]
        for i, n in product(range(len(parts)), range(1, QUOTED_WORDS)):  # "He waves. She smiles."
            if sum(split[i : i + n], ()) in self.captions:
                parts[i : i + n] = [""] * len(parts[i : i + n])
        return " ".join(filter(None, parts))


def is_name(words: tuple[str, ...]) -> bool:
    """As in "Museum of the History of Science in Oxford"."""
    main = [words[0], *(word for word in words if len(word) > 3), words[-1]]
    return len(words) <= 10 and all(word[0].isupper() for word in main)
