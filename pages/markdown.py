"""Markdown as HTML, with the figures of Hugo, Jekyll, MyST, Quarto and Obsidian.

Each picture gets a SLOT, "start,end,after,form": where in the source its caption stands, or would,
and where the picture ends.
"""

import html
import re

from lxml.html import HtmlElement
from markdown_it import MarkdownIt

from pages.layout import AT
from sources.files import names_image
from sources.user_files import squeeze

MAX_MARKDOWN_DEPTH = 100
SLOT = "data-slot"
FENCED = "data-fenced"
FRONT_MATTER = re.compile(
    r"\s*(?:---|\+\+\+) *\n([\w-]+ *[:=].*?)\n(?:---|\+\+\+|\.\.\.) *\n", re.S
)
PATH_WITH_SPACES = re.compile(r"""(!\[[^\[\]\n]*\]\()([^()<>"\n]{1,500}\.\w{3,4})(?= "|\))""")
NO_CAPTION = re.compile(r"(alt( text)?|image|img|photo|picture|figure)[\s\d_-]*|\S+\.svg", re.I)
NO_WORDS = re.compile(r"\[\^[^\[\]\s]+\]|\^\[[^\[\]]+\]|\|\d+(x\d+)?$")  # footnotes, and a size
INLINE_TAG = re.compile(r"</?([abisu]|br|cite|code|em|font|mark|small|span|strong|su[bp])\b[^<>]*>")

SYNTAX = re.compile(
    r"""(?P<embed> !\[\[ (?P<file>[^\[\]|\n]++) (?:\|[^\[\]\n]*+)? \]\] )
      | (?P<image> !\[ (?P<alt>(?:[^\[\]\\]|\\.|\[[^\[\]]*+\]){0,5000}+) \] (?:\[\])? )
      | (?P<shortcode> (?:\{\{[<%]|\{%-?) \s*+ (?P<name>/?[\w./-]++)
          (?P<parameters>(?:"(?:[^"\\]|\\.){0,5000}+"|[^"{}]){0,2000}?) \s?(?:/?[>%]\}\}|-?%\}) )
      | (?P<variable> \{\{\ ?(?:site\.\w+|["'](?P<value>[^"'\n]{1,500})["']\ ?\|[\w\ :.|]+)\ ?\}\} )
      | (?P<directive> ^\ *+ (?P<opening>:{3,}+|`{3,}+) \ ?\{(?:figure|image)\} \ ++(?P<path>.++)
          (?:\n\ *+:[\w-]++:.*+)*+ (?:\n---\n(?:.*+\n){0,20}?---)? )
      | (?P<footnote> \[\^ [^\[\]\s]{1,100}+ \] (?!:) )
      | (?P<fence> ^\ *+ (?P<marks>:{3,}+|`{3,}+) (?P<label>.*+) (?:\n\ *+:[\w-]++:.*+)*+ )
      | (?P<tag> (?<!\]\() (?<!\]:\ ) <(?:img|figure|figcaption|picture|a|p|div|span)(?=[\s>]) )""",
    re.VERBOSE | re.MULTILINE,
)
TITLE = re.compile(
    r"""\((?:(?! ["'])[^()\n]){0,500}+ (["'])((?:(?!\1)[^\\\n]|\\.){1,5000}+)\1 ?\)"""
)
TARGET = r"""\((?:"[^"\n]*+"|[^()\n]|\([^()\n]*+\)){0,5000}+\)|\[[^\[\]\n]*+\]"""
REST = re.compile(
    rf"(?:{TARGET})?(?:\{{[^{{}}\n]*+\}})?(?:\](?:{TARGET}))?"
)  # and a link around it
PARAMETER = re.compile(r"""(?:\b([\w-]++)\s*[=:]\s*)?(?:(["'`])((?:[^\\]|\\.)*?)\2|(\S+))""", re.S)
CAPTION_PARAMETERS = ("caption", "description", "title", "alt")
CREDIT_PARAMETERS = ("attr", "credit")


class TooDeep(Exception):
    """The parser would drop what lies deeper."""


class Dialects:
    """Rewrites what CommonMark lacks, in one pass, so that offsets are those of the source."""

    def __init__(self, parser: MarkdownIt, text: str) -> None:
        self.parser = parser
        self.labels = set(re.findall(r"^ *\[([^\[\]\n]+)\]:", text.lower(), re.M))
        self.fences: list[tuple[str, str]] = []  # the open ones' marks and tags

    def __call__(self, match: re.Match[str]) -> str:
        return str(getattr(self, match.lastgroup or "")(match))

    def embed(self, match: re.Match[str]) -> str:
        """Obsidian's ![[a.png]]."""
        return f"![{slot_mark(match.end(), match.end(), match.end(), 'line')}](<{match['file']}>)"

    def image(self, match: re.Match[str]) -> str:
        """The slot travels through the parser in the alternative text."""
        rest = REST.match(match.string, match.end())
        after = rest.end() if rest else match.end()
        if not match.string.startswith(("(", "["), match.end()):  # its text is also its link
            mark = slot_mark(match.start("alt"), match.end() - 1, after, "label")
            defined = match["alt"].lower() in self.labels
            return f"![{mark}{match['alt']}][{match['alt']}]" if defined else match[0]
        title = TITLE.match(match.string, match.end())
        start, end = title.span(2) if title else match.span("alt")
        return f"![{slot_mark(start, end, after, 'text')}{NO_WORDS.sub('', match['alt'])}]"

    def shortcode(self, match: re.Match[str]) -> str:
        """Hugo's {{< figure src=... >}} and Jekyll's {% include figure ... %}. Others vanish."""
        found = PARAMETER.finditer(match.string, *match.span("parameters"))
        given = {(p[1] or str(n)).lower(): p for n, p in enumerate(found)}
        values = {key: (p[3] or p[4] or "").replace('\\"', '"') for key, p in given.items()}
        files = [v for k, v in values.items() if names_image(v.partition("?")[0]) and k != "link"]
        is_figure = re.search(
            "figure|image|img|picture|photo", f"{match['name']} {values.get('0')}"
        )
        file = values.get("src", "") if is_figure else ""
        file = file or next(iter(files), "")
        if match["name"] in ("link", "asset_path"):
            return file
        if match["name"] == "endfigure":
            return "\n\n</figure>\n\n"
        if not file and match["name"] != "figure":
            return ""
        key = next((key for key in CAPTION_PARAMETERS if key in given and given[key][2]), "")
        end = match.end("parameters")
        slot = (end, end, match.end(), "parameter")
        if key == "caption":  # the others only stand in for one, and a copy keeps them
            slot = (*given[key].span(3), match.end(), "text")
        elif "caption" in given or not any(p[1] for p in given.values()):  # none can be added
            slot = (match.end(), match.end(), match.end(), "line")
        text = values[key] if key and is_caption(values[key]) else ""
        place = slot[0] if key == "caption" else -1
        credit = " ".join(values[key] for key in CREDIT_PARAMETERS if key in values)
        caption = (
            f"<figcaption {AT}={place}>{self.parser.renderInline(' '.join(text.split()))}"
            f'<small class="credit">{self.parser.renderInline(credit)}</small></figcaption>'
        )
        if not file:  # jekyll-figure's block, around a picture
            return f"\n\n<figure>{caption}\n\n"
        return f"\n\n<figure>{image_tag(file, *slot)}{caption}</figure>\n\n"

    def footnote(self, match: re.Match[str]) -> str:
        return ""

    def variable(self, match: re.Match[str]) -> str:
        """Jekyll's ways to say where the site's root is."""
        return match["value"] or ""

    def directive(self, match: re.Match[str]) -> str:
        """MyST's ```{figure} a.png, whose body is its caption."""
        self.fences.append((match["opening"], "figure"))
        slot = match.end(), match.end(), match.end(), "body"
        return f"\n\n<figure {FENCED}>{image_tag(match['path'].strip(), *slot)}\n\n"

    def fence(self, match: re.Match[str]) -> str:
        """Quarto's ::: {#fig-a} and MyST's :::{figure-md} hold a picture and then its caption."""
        marks, label = match["marks"], match["label"].strip()
        if not label and self.fences and self.fences[-1][0][0] == marks[0]:
            return f"\n\n</{self.fences.pop()[1]}>\n\n"
        is_figure = re.search(
            r"#fig-|\{figure-md\}|\.figure\b" if ":" in marks else "figure-md", label
        )
        if not is_figure and "`" in marks:
            return match[0]
        self.fences += [(marks, "figure" if is_figure else "section")] * bool(label)
        return f"\n\n<{self.fences[-1][1]} {FENCED}>\n\n" if label else ""

    def tag(self, match: re.Match[str]) -> str:
        return f"{match[0]} {AT}={match.start()} "


def slot_mark(*slot: int | str) -> str:
    return f"\ue000{','.join(map(str, slot))}\ue001 "


def image_tag(address: str, *slot: int | str) -> str:
    return f'<img src="{html.escape(address)}" {SLOT}="{",".join(map(str, slot))}">'


def is_caption(label: str) -> bool:
    """Editors fill a picture's text with its file name, or with a word such as "image"."""
    return not (NO_CAPTION.fullmatch(label) or names_image(label))


def to_html(text: str) -> str:
    heading = ""
    if front := FRONT_MATTER.match(text):
        text = "\n" * front.end() + text[front.end() :]
        if title := re.search(r"^title *[:=] *(.+)", front[1], re.M):
            unquoted = re.sub(r"""^(["'])(.*)\1$""", r"\2", title[1].strip())
            heading = f'<h1 itemprop="headline">{html.escape(unquoted)}</h1>'
    if "[" * MAX_MARKDOWN_DEPTH in re.sub(r"[^\[\]]+", "", text):
        raise TooDeep
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_MARKDOWN_DEPTH}).enable("table")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # admit file: addresses
    text = SYNTAX.sub(Dialects(parser, text), text)
    # CommonMark wants <> around a path with spaces; few writers know.
    text = PATH_WITH_SPACES.sub(lambda m: f"{m[1]}<{m[2]}>" if " " in m[2] else m[0], text)
    text = re.sub(r"(?<=\))\{[^{}\n]{0,500}\}|\{:[^{}\n]{0,200}\}", "", text)  # {width=50%}
    tokens = parser.parse(text)
    if any(token.level >= MAX_MARKDOWN_DEPTH - 1 for token in tokens):
        raise TooDeep
    for image in (t for token in tokens for t in token.children or () if t.type == "image"):
        for part in image.children or ():  # the parser leaves escapes and code out of alt
            part.type = "text" if part.type in ("text_special", "code_inline") else part.type
            part.content = "" if part.type == "html_inline" else part.content
    body = parser.renderer.render(tokens, parser.options, {})
    body = re.sub(r'alt="\ue000([\w,]+)\ue001 ?', rf'{SLOT}="\1" alt="', body)
    body = re.sub(rf"\ue000[\w,]+\ue001 ?|(?<=\w) {AT}=\d+ (?=[^<>]{{0,500}}&gt;)", "", body)
    return f"<article>{heading}{body}</article>"


def mark_figures(root: HtmlElement) -> None:
    """Markdown has no caption: writers use an image's title or its alternative text. Quarto and
    MyST do have one, the paragraph that closes a figure."""
    for last in root.xpath(
        f"//figure[@{FENCED}][count(p[not(.//img)]) = 1]/p[last()][not(.//img)]"
    ):
        for slot in last.xpath(f"preceding-sibling::*/descendant-or-self::img/@{SLOT}")[-1:]:
            last.tag = "figcaption"
            last.set(AT, slot.split(",")[2])
    for image in root.iter("img"):
        label = INLINE_TAG.sub("", image.get("title", "")) or image.get("alt", "")
        if is_caption(label := squeeze(NO_WORDS.sub("", label))):
            image.set("data-label", label)
        if "//" not in image.get("src", ""):  # a local picture is no teaser, wherever it links
            for link in image.iterancestors("a"):
                link.attrib.pop("href", None)
