"""Users' names, made safe to show in a terminal."""

import re

# Control characters, those that reverse the text's direction, and a file name's undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would obey spelled out as Python spells it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """`printable`, but with the line ends kept."""
    return re.sub(r"[^\r\n]+|\r(?!\n)", lambda match: printable(match[0]), text)
