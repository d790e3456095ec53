"""What the notebooks show as text: the project's own source, shapes, pictures and changed words."""

import base64
import html
import inspect
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from typing import Any

from IPython.display import HTML, Code, display
from torch import Tensor

from pipeline.examples import Example

RED, GREEN, BLUE = "#d55e0055", "#009e7355", "#2288ee55"  # see-through, so a dark page suits too
CELL = "text-align: left; padding: 6px 14px; font-size: 17px; line-height: 1.45"


class Markup(str):
    """HTML of ours. All other text is escaped."""


def source(*functions: Any) -> None:
    """The code as it is now, so that a notebook holds no copy."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(each)) for each in functions)
    display(Code(code, language="python"))


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    display(HTML(tabled(rows, header)))


def tabled(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (c if isinstance(c, Markup) else html.escape(str(c)) for c in cells)
        return "<tr>" + "".join(f'<{tag} style="{CELL}">{text}</{tag}>' for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<table style="margin-left: 0">{line("th", header)}{body}</table>'


def play(page: Callable[..., str], **controls: Any) -> None:
    """Widgets, over the HTML that `page` makes of their values.

    Not `interact`, which hides errors, and whose output can hang a run with no browser.
    """

    def now() -> HTML:
        return HTML(page(**{name: control.value for name, control in controls.items()}))

    for name, control in controls.items():
        control.description = name
        display(control)
    shown = display(now(), display_id=True)
    for control in controls.values():
        control.observe(lambda _: shown.update(now()), "value")


def shapes(**tensors: Tensor) -> None:
    table((name, " × ".join(map(str, tensor.shape))) for name, tensor in tensors.items())


def picture(example: Example, side: int = 110) -> Markup:
    file = io.BytesIO()
    example.source.image.save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    style = f"width: {side}px; max-width: none; margin: 0"
    return Markup(f'<img src="data:image/png;base64,{data}" style="{style}">')


def changes(text: str, other: str, colour: str = RED) -> Markup:
    """`text`, with the words that `other` lacks marked."""
    old, new = (re.findall(r"\w+|\W", each) for each in (other, text))
    pieces = []
    for kind, _, _, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        piece = html.escape("".join(new[start:end]))
        marked = f'<b style="background: {colour}; border-radius: 3px">{piece}</b>'
        pieces.append(piece if kind == "equal" else marked)
    return Markup("".join(pieces))


def meter(share: float | Tensor) -> Markup:
    """A bar from 0 to 1, with its number."""
    fill = f"linear-gradient(90deg, {GREEN} {share:.0%}, #88888825 {share:.0%})"
    return Markup(
        f'<div style="width: 220px; padding: 2px 8px; background: {fill}">{share:.2f}</div>'
    )


def gated(words: Sequence[str], gates: Tensor) -> Markup:
    """Each word over its gate, and as dark as that is open."""
    style = "display: inline-block; text-align: center; padding: 2px 6px; margin: 2px; background:"
    boxes = (
        f'<span style="{style} rgba(34, 136, 238, {gate**2:.2f})">'
        f"{html.escape(word)}<br><small>{gate:.2f}</small></span>"
        for word, gate in zip(words, gates.tolist())
    )
    return Markup("".join(boxes))
