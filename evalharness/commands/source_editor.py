"""Locates the values in a YAML, JSON, JSON Lines or CSV file, so that one can be replaced with no other change."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import yaml

from evalharness.model import Json
from evalharness.strict_json import loads
from evalharness.suite.files import JSON_LINES_SUFFIXES, is_table
from evalharness.suite.readers.csv_reader import DELIMITERS, normalize_header, read_csv
from evalharness.suite.readers.located import LocatedMap

_LINE_BREAK = re.compile(r"\r\n?|\n")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\]]|[^\s,:{}\[\]"]+')
_PLAIN_STRING = re.compile(r"[^\W\d](?:[\w .'/-]*[\w.])?")
_YAML_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_YAML_UNSAFE_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", codecs.BOM_UTF8: "utf-8"}


class Syntax(Enum):
    YAML = auto()
    JSON = auto()
    CSV = auto()


@dataclass
class Node:
    """A value, and its character range in the file."""

    start: int
    end: int
    line: int
    scalar: str | None = None
    children: dict[str | int, "Node"] = field(default_factory=dict)  # by key or index
    is_shared: bool = False  # it is an alias or within an anchor, so other cases may use it

    def iterate_nodes(self) -> Iterator["Node"]:
        yield self
        for child in self.children.values():
            yield from child.iterate_nodes()


class TextEdit(NamedTuple):
    path: str
    start: int
    end: int
    text: str


class SourceFile:
    """A case file or a rows file. Its encoding, byte order mark and line endings are preserved."""

    def __init__(self, path: str, content: bytes, columns: Iterable[str]) -> None:
        """`columns` are names by which to recognize the header row of a table."""
        self.path = path
        self._bom = next((bom for bom in _ENCODINGS if content.startswith(bom)), b"")
        self._encoding = _ENCODINGS.get(self._bom, "utf-8")
        self._text = content.removeprefix(self._bom).decode(self._encoding)
        if is_table(path, self._text):
            self.syntax, roots = Syntax.CSV, _scan_table(self._text, list(columns))
        elif path.lower().endswith((".json", *JSON_LINES_SUFFIXES)):
            self.syntax, roots = Syntax.JSON, _scan_json(self._text)
        else:
            self.syntax, roots = Syntax.YAML, _scan_yaml(self._text)
        self._containers_by_line: dict[int, list[Node]] = {}
        for root in roots:
            for node in root.iterate_nodes():
                if node.children:
                    self._containers_by_line.setdefault(node.line, []).append(node)

    def find_containers(self, line: int) -> list[Node]:
        """Return the mappings and lists that start on `line`, outermost first."""
        return self._containers_by_line.get(line, [])

    def build_edit(self, node: Node, value: Json) -> TextEdit:
        """Return the edit that replaces `node` with `value`, in the node's quoting style if possible."""
        old_text = self._text[node.start : node.end].rstrip()
        text = json.dumps(value, ensure_ascii=False)
        if self.syntax is Syntax.CSV:
            text = value if isinstance(value, str) else text
            if old_text.startswith('"') or re.search(f'["\r\n{DELIMITERS}]', text):
                text = '"' + text.replace('"', '""') + '"'
        elif self.syntax is Syntax.YAML:
            # A block list may be level with its key, where no other value may be.
            indent = "  " if node.children and old_text.startswith("-") else ""
            text = indent + _format_yaml(value, text, old_text)
        return TextEdit(self.path, node.start, node.start + len(old_text), text)

    def apply_edits(self, edits: Iterable[TextEdit]) -> bytes:
        """Return the file's content with `edits`, which must not overlap."""
        text = self._text
        for edit in sorted(set(edits), reverse=True):
            text = text[: edit.start] + edit.text + text[edit.end :]
        return self._bom + text.encode(self._encoding)


def _format_yaml(value: Json, json_text: str, old_text: str) -> str:
    if isinstance(value, str) and value.isprintable():
        if old_text.startswith("'"):
            return "'" + value.replace("'", "''") + "'"
        if not old_text.startswith('"') and _PLAIN_STRING.fullmatch(value) and value.lower() not in _YAML_KEYWORDS:
            return value
    return _YAML_UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)


def _scan_yaml(text: str) -> list[Node]:
    events: Iterator[Json] = yaml.parse(text, yaml.SafeLoader)

    def build_node(event: Json, is_shared: bool) -> Node:
        mark = event.start_mark
        node = Node(mark.index, event.end_mark.index, mark.line + 1, is_shared=is_shared or bool(event.anchor))
        if isinstance(event, yaml.ScalarEvent):
            node.scalar = event.value
        elif isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(child := next(events), yaml.CollectionEndEvent):
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                key = child.value if is_mapping else len(node.children)
                node.children[key] = build_node(next(events) if is_mapping else child, node.is_shared)
                node.end = node.children[key].end
            if event.flow_style:  # the end mark of a block collection is after the comments that follow it
                node.end = child.end_mark.index  # type: ignore[union-attr]
        return node

    return [build_node(event, False) for event in events if isinstance(event, yaml.NodeEvent)]


def _scan_json(text: str) -> list[Node]:
    """Scan `text`, which is valid JSON or JSON Lines."""
    tokens = _JSON_TOKEN.finditer(text)
    line, line_offset = 1, 0

    def build_node(token: re.Match[str]) -> Node:
        nonlocal line, line_offset
        line += len(_LINE_BREAK.findall(text, line_offset, token.start()))
        line_offset = token.start()
        node = Node(token.start(), token.end(), line)
        if token[0] in ("{", "["):
            while (child := next(tokens))[0] not in ("}", "]"):
                is_mapping = token[0] == "{"
                key = loads(child[0]) if is_mapping else len(node.children)
                node.children[key] = build_node(next(tokens) if is_mapping else child)
            node.end = child.end()
        elif token[0].startswith('"'):
            node.scalar = loads(token[0])
        return node

    return [build_node(token) for token in tokens]


def _scan_table(text: str, columns: list[str]) -> list[Node]:
    """Return a node for each row whose cells can be located, with a child for each named column."""
    table = read_csv(_LINE_BREAK.sub("\n", text), columns)
    line_offsets = [0, *(match.end() for match in _LINE_BREAK.finditer(text))]
    rows = []
    for index, record in enumerate(table):
        line = table.lines[index]
        for delimiter in DELIMITERS if isinstance(record, LocatedMap) else "":
            cells = list(_iterate_cells(text, line_offsets[line - 1], line, delimiter))
            # An unnamed first column holds a row number, and later unnamed columns are empty.
            named_cells = next(
                (cells[skip:] for skip in (0, 1) if _has_values(cells[skip:], list(record.values()))), None
            )
            if named_cells:
                children: dict[str | int, Node] = dict(zip(map(normalize_header, record), named_cells, strict=False))
                rows.append(Node(cells[0].start, cells[-1].end, line, children=children))
                break
    return rows


def _has_values(cells: list[Node], values: list[str]) -> bool:
    return [cell.scalar for cell in cells[: len(values)]] == values


def _iterate_cells(text: str, offset: int, line: int, delimiter: str) -> Iterator[Node]:
    pattern = re.compile(rf' *(?:("(?:[^"]|"")*+")|([^\r\n{delimiter}]*))')
    while match := pattern.match(text, offset):
        value = _LINE_BREAK.sub("\n", match[1][1:-1].replace('""', '"')) if match[1] else match[2]
        yield Node(match.start(1 if match[1] else 2), match.end(), line, value.strip())
        if not text.startswith(delimiter, match.end()):
            return
        offset = match.end() + 1
