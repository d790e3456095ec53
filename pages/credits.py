"""Where a caption ends and its credit begins, by their wording."""

import re
from dataclasses import dataclass, field

from support.sentences import sentences

CREDIT = re.compile(
    r"""(?: ^ | [(\[|/–—-]\s* | (?<=[\s.])(?=[A-Z©]) )
        (?P<credit>
          (?: (?i:(?:photo|image|picture)\ (?:credits?|source)\s*[:,]
                | (?:photo(?:graph)?s?|images?|pictures?|illustration|composite|credits?|source)\s*:
                | (?:photo(?:graph)?|image|picture|illustration|screenshot)\ (?:by|courtesy)\b )
            | © | Courtesy\ of\b | Credit\.\.\. | AP\ Photo/ | REUTERS/ )
          .{1,120}
          | (?:(?<=\.\ )|(?<=\()) [^.(]{1,60}/(?:Getty\ Images|Reuters|AFP|AP|EPA|PA|Alamy)\)?
        )$""",
    re.VERBOSE,
)
BRACKET = re.compile(r"[(\[]([^()\[\]]{2,120})[)\]]\.?$")
AGENCY = re.compile(
    r"\b(AP|AFP|EPA|PA|AAP|Getty|Reuters|REUTERS|Alamy|Shutterstock|iStock|Unsplash|Pexels|Pixabay"
    r"|Wikimedia|Images|Photo|Handout|Supplied|Submitted|Courtesy)\b|[a-z] ?/ ?[A-Z]\w"
)
POINTER = re.compile(r"(?i:left|right|above|below|top|bottom|cent(re|er)|pictured)\b|[LRC]\b|\d")
JOINING_WORDS = {"via", "for", "by", "of", "the", "and", "de", "van", "von", "photo", "file"}
COUNTER = re.compile(r"(((Image|Item|Photo|Slide) \d+ of \d+|\[\d+/\d+\]|\d+ of \d+ ?\|)[\s:|,]*)*")
STOPS = (".", "!", "?", '."', ".”", ".’")
# Whatever may speak of an author, a source or a licence. It errs on the side of finding one.
RIGHTS = re.compile(
    r"""(?i: [©®📷📸] | \(c\)\ ?\d | li[cz]en[cszt] | copyright | creative\ commons | public\ domain
          | \brights\ reserved | courtesy | permission | cr[eé]dit | attribution | own\ work
          | fair\ use | \b(sources?|(ph|f)oto\w*)\ ?[:/] | \bvia\b | \bet\ al\b | \bdoi\b
          | \b(adapted|reproduced|reprinted|redrawn|modified|taken|data|image|photo)\ (from|after)\b
          | photographed | (paint|draw|sketch|map|art|shot)\w*\ by | by\ (the\ )?(author|me\b)
          | cc[\ -]by
          | https?: | \w\.(com|org|net|gov)\b | @\w )
      | \b(CC|CC0|BY|GFDL|GPL|OGL)\b | \b[Bb]y\ (\w{1,3}\ )?[^a-z\s]
      | \b(?i:(ph|f)oto|фото|image|picture|bild)\w*,?\ [A-ZА-Я] | \{cite
      | [(\[] [^()\[\]]{0,80} [a-z],?\ \d{4}[a-z]? [)\],;]  # (Lee 2019)
    """,
    re.VERBOSE,
)
LAST_PART = re.compile(r"(?<=。)| (?=[|–—/-] [^|–—]{1,120}$|[(\[][^()\[\]]{1,120}[)\]]\.?$)")


@dataclass(frozen=True)
class Caption:
    text: str = ""
    credit: str = ""
    at: int = field(default=-1, compare=False)  # where the page marks it; -1 for a guess


def is_name(text: str) -> bool:
    """As of a photographer or an agency: "Ann Lee for the Post"."""
    words = re.findall(r"[^\W\d_][\w'’.]*", text[:200])
    named = all(not word.islower() or word in JOINING_WORDS or "." in word[:-1] for word in words)
    return named and 0 < len(words) <= 14 and words[0][0].lower() != words[0][0].upper()


def split_credit(text: str, at: int = -1) -> Caption:
    """A credit is a label and mostly names: "Photo: Ann Lee", not "Image: She is in a new one"."""
    counter = COUNTER.match(text)
    text, credits = text[counter.end() if counter else 0 :], list[str]()
    while len(credits) < 3 and (bracket := BRACKET.search(text, max(0, len(text) - 150))):
        before = text[: bracket.start()].rstrip()
        if not is_bracketed_credit(bracket[1], before):
            break
        text, credits = before, [bracket[1].strip(), *credits]
    for start in range(max(0, len(text) - 150), len(text)):
        if match := CREDIT.match(text, start):
            credit = match["credit"]
            lower_case = [word for word in credit.split()[2:] if word.islower()]
            if len(lower_case) <= 3:
                closed = text[start] in "([" and credit.rstrip(".")[-1:] in ")]"
                credits.insert(0, credit.rstrip(".")[:-1] if closed else credit)
                text = text[:start].strip()
                break
    return Caption(text, " ".join(credits), at)


def is_bracketed_credit(inside: str, before: str) -> bool:
    """Names after the last stop, or an agency's anywhere; not "(left)" or "the union (RMT)"."""
    if POINTER.match(inside) or not is_name(inside):
        return False
    return before.endswith(STOPS) or bool(AGENCY.search(inside))


def before_any_credit(text: str) -> str:
    """A caption's first sentence, unless that may hold a credit or a licence. Any later one may:
    no list of words knows them in every wording and language."""
    first = LAST_PART.split("".join(sentences(text)[:1]))[0]
    _, *labelled = re.split("[:：]", first)
    doubtful = RIGHTS.search(first) or AGENCY.search(first) or any(map(is_name, labelled))
    return "" if doubtful else first
