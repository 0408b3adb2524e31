"""Build the checks that expect a record's label, regardless of what the model currently outputs."""

from collections import Counter

from evalharness.importers.draft.example import Label, UnusableRecordError
from evalharness.importers.draft.outputs import JSON_ROOT, TEXT_ROOT, TOOL_ROOT, CaseOutputs, FieldPath, is_label
from evalharness.model import Check, Json
from evalharness.strict_json import format_value


def _to_text(value: Json) -> str:
    return value.strip() if isinstance(value, str) else format_value(value)


class LabelChecks:
    """Locates labels in the outputs. All cases are used, because a failure's own output does not contain its label."""

    def __init__(self, cases: list[CaseOutputs], labels: list[Label]) -> None:
        label_texts = {_to_text(label.value).casefold() for label in labels}
        self._match_counts: Counter[FieldPath] = Counter()
        self._spellings: dict[str, Json] = {}  # the output value for each case-folded label
        for case in cases:
            for values in (*case.values, case.logged):
                for path, value in values.items():
                    is_tool_name = path[:-1] == TOOL_ROOT
                    value = path[-1] if is_tool_name else value
                    if _to_text(value).casefold() in label_texts:
                        self._match_counts[TOOL_ROOT if is_tool_name else path] += 1
                        self._spellings.setdefault(_to_text(value).casefold(), value)

    def build_checks(self, label: Label | None, case: CaseOutputs) -> list[Check]:
        """Return the checks for `label`, or [] if it is absent, free text, or metadata that no output matches."""
        if label is None or not (label.is_explicit or self._match_counts):
            return []
        if isinstance(label.value, dict | list):
            return self._build_structure_checks(label.value, case)
        value = self._spellings.get(_to_text(label.value).casefold(), label.value)
        path = self._find_path(label, case)
        if path == TEXT_ROOT:
            return self._build_text_checks(_to_text(value), case)
        if path == TOOL_ROOT:
            return [Check("tool_call", [{"name": value}])]
        for key in reversed(path[len(TOOL_ROOT) + 1 if path[:1] == TOOL_ROOT else len(JSON_ROOT) :]):
            value = {key: value} if isinstance(key, str) else [value]
        if path[:1] == TOOL_ROOT:
            return [Check("tool_call", [{"name": path[1], "arguments": value}])]
        return [Check("contains", value)]

    def _build_structure_checks(self, value: Json, case: CaseOutputs) -> list[Check]:
        if case.list_values(JSON_ROOT) or isinstance(value, dict):
            return [Check("contains" if isinstance(value, dict) else "exact", value)]
        return [Check("one_of", [_to_text(item) for item in value])]  # the accepted answers

    def _build_text_checks(self, text: str, case: CaseOutputs) -> list[Check]:
        if self._match_counts[TEXT_ROOT] or any(map(is_label, case.list_values(TEXT_ROOT))):
            return [Check("exact", text)]
        return [Check("contains", text)] if is_label(text) else []

    def _find_path(self, label: Label, case: CaseOutputs) -> FieldPath:
        """Return the path that `label` describes: by its values, its column's name, or as the only candidate."""
        ranking = self._match_counts.most_common(2)
        if ranking and (len(ranking) == 1 or ranking[0][1] > ranking[1][1]):
            return ranking[0][0]
        if case.list_values(TEXT_ROOT):
            return TEXT_ROOT
        values = {path: value for output_values in case.values for path, value in output_values.items()}
        if values and all(path[:1] == TOOL_ROOT for path in values) and not ranking:
            return TOOL_ROOT
        candidates = [path for path in values if label.column.endswith(str(path[-1]).casefold()) and len(path) > 1]
        candidates = candidates or [path for path, value in values.items() if type(value) is type(label.value)]
        if len(candidates) != 1:
            raise UnusableRecordError(
                f'`{label.column}` matches no single output field; write it as JSON, as in {{"team": "billing"}}'
            )
        return candidates[0]
