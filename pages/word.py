"""A Word file as HTML, with its pictures embedded."""

import io
import zipfile

MAX_WORD_BYTES = 200_000_000  # unpacked, with its pictures
MAX_WORD_TEXT_BYTES = 10_000_000  # of XML: some 300 pages
STYLES = """
p[style-name='Title'] => h1:fresh
p[style-name='Caption'] => p.caption:fresh
p[style-name='Image Caption'] => p.caption:fresh
"""


def to_html(data: bytes) -> str:
    """Raises ValueError with the reason."""
    import mammoth

    try:
        parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
        text = sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels")))
        if text <= MAX_WORD_TEXT_BYTES and sum(p.file_size for p in parts) <= MAX_WORD_BYTES:
            converted = mammoth.convert_to_html(io.BytesIO(data), style_map=STYLES)
            return f"<article>{converted.value}</article>"
    except MemoryError:
        raise
    except Exception as error:  # the zip, XML and Word readers raise errors of many kinds
        raise ValueError("damaged, locked with a password, or not a Word file") from error
    text, whole = MAX_WORD_TEXT_BYTES // 10**6, MAX_WORD_BYTES // 10**6
    raise ValueError(f"more than {text} MB of text, or {whole} MB in all, when unpacked")
