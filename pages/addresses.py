"""From a picture's address, as a page spells it, to a file on disk or a full web address."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urljoin

from lxml.html import HtmlElement

from pages.layout import meta
from sources.files import fold
from support.corpus import Picture

SCHEME = re.compile(r"(?!file:)[a-z][a-z\d+.-]+:|//", re.I)  # one letter is a Windows drive


def page_address(root: HtmlElement) -> str:
    """Where the page says that it was published; "" if it does not."""
    claims = (*root.xpath("//link[@rel='canonical']/@href"), meta(root, "og:url"))
    return next((url.strip() for url in claims if re.match(r"\s*https?://", url)), "")


def base_address(root: HtmlElement) -> str:
    """What the page's relative addresses start from."""
    return join(page_address(root), root.xpath("string(//base/@href)").strip())


def join(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        return address


def locate(picture: Picture, page: Path, base: str) -> Picture:
    """Set `path` if the file is local, else make `url` whole. A lost file keeps its `path`."""
    address = picture.url
    if address.startswith("data:"):
        return picture
    if SCHEME.match(address):
        return replace(picture, url=join(base if "://" in base else "https:", address))
    folder = page.absolute().parent
    plain = re.sub(r"^file:(//(localhost)?)?", "", address, flags=re.I).replace("\\", "/")
    spellings = [unquote(re.split("[?#]", plain)[0]), unquote(plain), plain]
    spellings[0] = spellings[0].replace("\\", "/").replace("\0", "")
    # "/images/a.jpg" starts from the root of the site, which is some folder above the page.
    starts = (
        [folder, *folder.parents] if plain.startswith("/") else [folder / unquote(base), folder]
    )
    for start in starts:
        for spelling in spellings:
            if file := find_file(start, spelling):
                return replace(picture, path=str(file), url="")
    if SCHEME.match(base):
        return replace(picture, url=join(join("https:", base), address))
    return replace(picture, path=os.path.normpath(folder / spellings[0]), url="")


def find_file(folder: Path, relative: str) -> Path | None:
    """Pages written on Windows or macOS may spell a name with another case or other accents."""
    path = folder
    with suppress(OSError, ValueError, KeyError):
        for part in filter(None, relative.split("/")):
            if (path / part).exists():
                path = path / part
            else:
                path = folded_names(path, path.stat().st_mtime_ns)[fold(part)]
        if path.is_file():
            return path.resolve()
    return None


@lru_cache(100)
def folded_names(folder: Path, changed: int) -> dict[str, Path]:
    return {fold(path.name): path for path in sorted(folder.iterdir(), reverse=True)}
