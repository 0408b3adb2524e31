"""Extract the fields, tool calls and labels of outputs, and decide which values are stable enough to expect."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from evalharness import strict_json
from evalharness.graders import MismatchError
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.model import Contract, Json, Output, Trace
from evalharness.secrets.redaction import REDACTED, Redactor
from evalharness.strict_json import format_value

MAX_FIELD_DEPTH = 4
MAX_FIELDS = 50
MAX_LABEL_LENGTH = 40
MAX_LABEL_WORDS = 3
_LENIENT_CONTRACT = Contract((), fenced_json=True, think_block=True)
# A newline, a brace that could be parsed as a template, or sentence punctuation.
_NON_LABEL_PATTERN = re.compile(r"[\n{}\u3001\u3002\uff01\uff0c\uff1f]|[.,!?] | .*[.!?]$|[\u3040-\u9fff]{9}")

# The path to a value in an output. It starts with TEXT_ROOT, JSON_ROOT, or TOOL_ROOT and the tool's name.
FieldPath = tuple[str | int, ...]
TEXT_ROOT: FieldPath = ("text",)
JSON_ROOT: FieldPath = ("json",)
TOOL_ROOT: FieldPath = ("tool",)

MAX_LABELS = 12
MAX_LIST_ITEMS = 5
MIN_OUTPUTS_PER_LABEL = 4  # with fewer, a closed label set cannot be distinguished from a few names
_FOUR_DIGITS = re.compile(r"\d{4}")


def extract_values(output: Output) -> dict[FieldPath, Json]:
    """Return every value in `output` by path. Only the first item of a list is included."""
    values: dict[FieldPath, Json] = {}
    for name, arguments in output.tool_calls:
        if (*TOOL_ROOT, name) not in values:
            values.update(_walk_values((*TOOL_ROOT, name), _parse_arguments(arguments), MAX_FIELD_DEPTH))
    parsed = ParsedOutput(Trace(output), _LENIENT_CONTRACT)
    structure = _parse_structure(parsed)
    if structure is not None:
        values.update(_walk_values(JSON_ROOT, structure, MAX_FIELD_DEPTH))
    elif parsed.final_text:
        values[TEXT_ROOT] = parsed.final_text
    return values


def _parse_arguments(text: str) -> Json:
    try:
        return strict_json.loads(text)
    except ValueError:
        return None


def _parse_structure(parsed: ParsedOutput) -> Json:
    """Return the output as a JSON object or array, or None if it is neither."""
    if not parsed.final_text.startswith(("{", "[", "```")):
        return None
    try:
        return parsed.json if isinstance(parsed.json, dict | list) else None
    except MismatchError:
        return None


def _walk_values(path: FieldPath, value: Json, depth: int) -> Iterator[tuple[FieldPath, Json]]:
    yield path, value
    if depth and isinstance(value, dict):
        for key in list(value)[:MAX_FIELDS]:
            yield from _walk_values((*path, key), value[key], depth - 1)
    elif depth and isinstance(value, list) and value:
        yield from _walk_values((*path, 0), value[0], depth - 1)


def is_label(value: Json) -> bool:
    """Return whether `value` is a name or a class, as opposed to free text that may validly vary."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_LABEL_LENGTH:
        return False
    return len(value.split()) <= MAX_LABEL_WORDS and not _NON_LABEL_PATTERN.search(value)


def detect_formats(outputs: list[Output]) -> list[str]:
    """Return the `format` values (code fence, think block) that any of `outputs` needs."""
    parsed = [ParsedOutput(Trace(output), _LENIENT_CONTRACT) for output in outputs]
    formats = []
    if any(
        parsed_output.final_text.startswith("```") and _parse_structure(parsed_output) is not None
        for parsed_output in parsed
    ):
        formats.append("fenced_json")
    if any(parsed_output.has_reasoning for parsed_output in parsed):
        formats.append("think_block")
    return formats


class CaseOutputs:
    def __init__(self, user_input: str, traces: list[Trace], logged: Output | None) -> None:
        self.user_input = user_input
        self.traces = traces
        self.outputs = [_merge_tool_calls(trace) for trace in traces]
        self.values = [extract_values(output) for output in self.outputs]
        self.logged = extract_values(logged) if logged else {}

    def list_values(self, path: FieldPath) -> list[Json]:
        return [values[path] for values in self.values if path in values]

    def is_always_present(self, path: FieldPath) -> bool:
        return all(path in values for values in self.values)

    @cached_property
    def common_paths(self) -> list[FieldPath]:
        return [path for path in self.values[0] if self.is_always_present(path)]

    def is_varying(self, path: FieldPath) -> bool:
        return len(set(map(_to_comparison_key, self.list_values(path)))) > 1

    def has_log_mismatch_at(self, path: FieldPath) -> bool:
        if path not in self.logged or REDACTED in format_value(self.values[0][path]):
            return False
        return _to_comparison_key(self.logged[path]).casefold() != _to_comparison_key(self.values[0][path]).casefold()

    @property
    def differs_from_log(self) -> bool:
        """Return whether the logged output has another structure, or a label that differs from all new outputs."""
        if self.logged and self.logged.keys().isdisjoint(self.common_paths):
            return True
        for path in self.common_paths:
            value = self.values[0][path]
            is_short = isinstance(value, int) or is_label(value)
            if is_short and not self.is_varying(path) and self.has_log_mismatch_at(path):
                return True
        return False


def _merge_tool_calls(trace: Trace) -> Output:
    """Return the output of `trace` with the tool calls of all its model calls."""
    assert trace.output
    calls = tuple(call for output in trace.model_outputs for call in output.tool_calls)
    return trace.output._replace(tool_calls=calls)


def _to_comparison_key(value: Json) -> str:
    return format_value(sorted(map(format_value, value))) if isinstance(value, list) else format_value(value)


class SuiteValues:
    """The values of each field across all cases and the log.

    One case's few outputs can agree by chance, so stability is decided from all cases.
    """

    def __init__(self, cases: list[CaseOutputs], logged: Iterable[Output], redactor: Redactor) -> None:
        self._cases = cases
        self._redactor = redactor
        self._sampled_values: defaultdict[FieldPath, list[Json]] = defaultdict(list)
        self._logged_values: defaultdict[FieldPath, list[Json]] = defaultdict(list)
        for case in cases:
            for values in case.values:
                for path, value in values.items():
                    self._sampled_values[path].append(value)
        for output in logged:
            for path, value in extract_values(output).items():
                self._logged_values[path].append(value)
        # If the log mostly disagrees with the new outputs, it uses other labels or came from another model.
        for path in list(self._logged_values):
            compared = [case for case in cases if case.is_always_present(path) and path in case.logged]
            mismatched = [case for case in compared if case.has_log_mismatch_at(path)]
            if 2 * len(mismatched) > len(compared):
                del self._logged_values[path]

    def is_safe_to_write(self, value: Json) -> bool:
        """Return whether `value` may appear in a contract: it is not a secret and does not echo a redaction."""
        text = value if isinstance(value, str) else format_value(value)
        return "redacted" not in text and "{" not in text and self._redactor.redact_text(text) == text

    def contains_secret(self, value: Json) -> bool:
        return bool(self._redactor.redact_value(value) != value)

    def collect_types(self, path: FieldPath) -> set[type]:
        return {type(value) for value in self._sampled_values[path] + self._logged_values[path]}

    def find_stable_value(self, path: FieldPath, case: CaseOutputs) -> Json:
        """Return the value to expect of `case` at `path`, or None if it is not stable."""
        value = case.values[0][path]
        if case.is_varying(path) or (self._logged_values[path] and case.has_log_mismatch_at(path)):
            return None
        items = value if isinstance(value, list) else [value]
        if not 0 < len(items) <= MAX_LIST_ITEMS:
            return None
        if not all(_is_exact_value(item, case.user_input) and self.is_safe_to_write(item) for item in items):
            return None
        return None if self._is_varying_in_most_cases(path) or self._is_prose(path, value) else value

    def _is_varying_in_most_cases(self, path: FieldPath) -> bool:
        cases_with_path = [case for case in self._cases if case.is_always_present(path)]
        return 2 * sum(case.is_varying(path) for case in cases_with_path) > len(cases_with_path)

    def _is_prose(self, path: FieldPath, value: Json) -> bool:
        """Return whether the field at `path` is mostly free text, even if `value` is short. A root path never is."""
        if not isinstance(value, str) or len(path) == 1:
            return False
        texts = [sampled_value for sampled_value in self._sampled_values[path] if isinstance(sampled_value, str)]
        return 2 * sum(map(is_label, texts)) < len(texts)

    def find_labels(self, path: FieldPath) -> list[str]:
        """Return the closed label set of the field at `path`, or []. A label seen only once implies an open set."""
        values = self._sampled_values[path] + self._logged_values[path]
        if not all(map(is_label, values)):
            return []
        counts = Counter(values)
        is_closed = len(counts) <= MAX_LABELS and min(counts.values()) > 1
        if not is_closed or len(values) < MIN_OUTPUTS_PER_LABEL * len(counts):
            return []
        if not all(self.is_safe_to_write(label) and not re.search(r"\d\d|\d\.\d", label) for label in counts):
            return []
        # Names copied from the input also repeat, but there is one per case.
        case_count = sum(case.is_always_present(path) for case in self._cases)
        return sorted(counts) if len(counts) < case_count else []


def _is_exact_value(value: Json, user_input: str) -> bool:
    """Return whether a correct output must contain exactly `value`.

    A fraction may be a confidence and a long number the current date, so those must occur in `user_input`.
    """
    if isinstance(value, bool):
        return True
    if not isinstance(value, int | float) and not is_label(value):
        return False
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    is_fraction = isinstance(value, float) or re.fullmatch(r"-?\d+\.\d+", text)
    if is_fraction or _FOUR_DIGITS.search(text):
        return bool(re.search(rf"(?<![\d.]){re.escape(text)}", user_input))
    return True
