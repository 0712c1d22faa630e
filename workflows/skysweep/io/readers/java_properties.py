"""Java's .properties format, in which HATS describes a catalogue."""

import re

from skysweep.core.errors import SkysweepError

_COMMENT_OR_LOGICAL_LINE = re.compile(r"[ \t\f]*(?:[#!].*|((?:\\[\s\S]|[^\\\n])*))")
_CONTINUATION_OR_ESCAPE = re.compile(r"\\\n[ \t\f]*|(\\.)")
_ENTRY = re.compile(r"((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_CONTROL_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def parse_properties(content: bytes) -> dict[str, str]:
    """Return the entries of a UTF-8 file. Of several with one key, the last counts."""
    if b"\0" in content:
        raise SkysweepError("it is not UTF-8 text.")
    text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace"))
    lines = [_CONTINUATION_OR_ESCAPE.sub(r"\1", line) for line in _COMMENT_OR_LOGICAL_LINE.findall(text)]
    entries = [_ENTRY.findall(line)[0] for line in lines if line]
    return {_unescape_text(key): _unescape_text(value) for key, value in entries}


def _unescape_text(text: str) -> str:
    return _ESCAPE.sub(
        lambda match: chr(int(match[1], 16)) if match[1] else _CONTROL_CHARACTERS.get(match[2], match[2]), text
    )
