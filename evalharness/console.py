"""Terminal and log output, with control characters and CI runner commands escaped."""

import os
import re
import sys
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A runner interprets `::` at the start of a line, even indented, and `##[` anywhere.
_RUNNER_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|##(?=\[|vso\[)", re.MULTILINE)


def escape_control_characters(text: str) -> str:
    """Replace control characters, except line feeds, with escape sequences."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def sanitize_log_text(text: str) -> str:
    return _RUNNER_COMMAND.sub(r"\g<0> ", escape_control_characters(text))


def print_line(text: str, stream: TextIO | None = None) -> None:
    write_stdout(sanitize_log_text(text) + "\n", stream)


def write_stdout(text: str, stream: TextIO | None = None) -> None:
    """Write `text` unescaped. Ignore a broken pipe, so that the run still writes its reports and exit status."""
    stream = stream or sys.stdout
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
