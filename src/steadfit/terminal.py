"""Makes any text safe to print. Names of classes, columns and files come from data that may be anyone's."""

import io
import os
import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO

# Control characters but for tabs and line ends; marks that reorder text; and the bytes of a name that is not UTF-8.
UNSAFE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)")
# A progress bar moves the cursor up in a write of its own, and redraws its line, perhaps in colour, in another.
BAR = re.compile(r"(?:\x1b\[A)+|\r(?:[^\x00-\x1f\x7f-\x9f]|\x1b\[[\d;]*[mK])*\n?")


def visible(text: str) -> str:
    r"""`text` with each character that a terminal would obey spelt out, as in `\x1b`."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def protect_output() -> None:
    """From now on, nothing printed can command the terminal, or fail for a letter that its encoding lacks."""
    os.environ.update(NO_COLOR="1", PYTHON_COLORS="0")  # the colours of logs and tracebacks would be spelt out too
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            setattr(sys, name, _SafeStream(stream))


class _SafeStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(text if BAR.fullmatch(text) else visible(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
