"""The framing of server-sent events."""

import re
from collections.abc import Iterator

LINE_END = re.compile(r"\r\n|\r|\n")


def iterate_events(text: str) -> Iterator[tuple[str, str]]:
    """Yield the type and data of each event in `text` that has data. The last event need not be terminated."""
    event_type = ""
    data_lines: list[str] = []
    for line in [*LINE_END.split(text), ""]:
        name, _, value = line.partition(":")
        if name == "data":
            data_lines.append(value.removeprefix(" "))
        elif name == "event":
            event_type = value.strip()
        elif not line:
            if data_lines:
                yield event_type, "\n".join(data_lines)
            event_type = ""
            data_lines = []
