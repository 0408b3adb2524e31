"""Expands one entry of a case file into cases."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from evalharness.errors import InvalidValueError
from evalharness.model import Case, Json
from evalharness.model.cases import DEFAULT_MAX_STEPS
from evalharness.model.values import hash_json
from evalharness.suite import labels
from evalharness.suite.contracts import CONTRACT_KEYS, RowContracts, build_contract
from evalharness.suite.conversation import build_messages
from evalharness.suite.copies import reject_stale_copies
from evalharness.suite.files import FileLoader
from evalharness.suite.keys import InvalidKeyError, KeyPathContext
from evalharness.suite.prompt_files import FILE_KEYS, list_prompt_files, load_prompt_file
from evalharness.suite.readers.csv_reader import normalize_header
from evalharness.suite.readers.located import get_blank_keys
from evalharness.suite.rows import DatasetRow, get_file_stem, iterate_rows, split_rows_reference
from evalharness.suite.settings import build_params, build_tool_results, build_tools
from evalharness.suite.source import CaseSource, has_template, iterate_strings
from evalharness.suite.turns import list_turn_sources

_MESSAGE_KEYS = ("system", "prompt", "input", "messages", "turns", "images", "few_shot_file", *FILE_KEYS)
REQUEST_KEYS = (*_MESSAGE_KEYS, "tools", "params", "tools_file", "tool_results")
HASH_DIGITS = 10  # with 50,000 rows, 1 dataset in 1,000 has a collision, which gets a numeric suffix
_NON_TEMPLATE_KEYS = ("vars", "rows", "columns")


def _has_no_messages(raw: Mapping[str, Json]) -> bool:
    """Return whether `raw` defines no message, as for an application that takes only variables."""
    return raw.keys().isdisjoint(_MESSAGE_KEYS)


@dataclass
class CaseBuilder:
    path: str
    files: FileLoader
    refusal_pattern: str | None = None
    row_id_counts: Counter[str] = field(default_factory=Counter)  # shared by a suite's files
    sources: dict[str, CaseSource] = field(default_factory=dict)  # by case id

    def build_cases(self, raw: Mapping[str, Json], line: int) -> Iterator[Case]:
        if "copied_from" in raw:
            with KeyPathContext("copied_from"):
                reject_stale_copies(self.files, raw["copied_from"])
        if "rows" in raw:
            yield from self._build_row_cases(raw, line)
            return
        if "columns" in raw:
            raise InvalidKeyError(("columns",), "`columns` names the columns of `rows`, and the case has none")
        source = CaseSource(raw, self.files, raw.get("vars"), get_blank_keys(raw.get("vars")))
        id_key = source.find_key("id", "name")
        if not id_key:
            raise InvalidValueError("the case needs an `id` (or `name`)")
        with KeyPathContext(id_key):
            case_id = labels.read_name(source, id_key)
        yield self._build_case(source, case_id, source.variables or {}, line)

    def _build_row_cases(self, raw: Mapping[str, Json], line: int) -> Iterator[Case]:
        used_names = find_used_variables(raw, self.files)
        with KeyPathContext("rows"):
            rows = list(iterate_rows(raw, self.files, used_names))
        if "known_failure" not in raw and any("known_failure" in row.variables for row in rows):
            raw = {**raw, "known_failure": "{{ known_failure }}"}
        # Setting `known_failure` must not change the row's id or the variables sent to an application.
        known_failure_names = find_used_variables({"known_failure": raw.get("known_failure")}, self.files)
        known_failure_names -= find_used_variables({**raw, "known_failure": None}, self.files)
        prefix = None
        id_key = "id" if "id" in raw else "name"
        if id_key in raw and len(rows) > 1 and not has_template(raw[id_key]):
            # A constant id is the prefix of the generated ids.
            with KeyPathContext(id_key):
                prefix = labels.read_name(CaseSource(raw, self.files, None), id_key)
            raw = {key: value for key, value in raw.items() if key != id_key}
        self._reject_unused_rows(raw, rows)
        contract_names = find_used_variables({key: raw[key] for key in CONTRACT_KEYS if key in raw}, self.files)
        contracts = RowContracts(contract_names, self.refusal_pattern)
        ids = set()
        for row in rows:
            try:
                case = self._build_row_case(raw, row, used_names, known_failure_names, line, prefix, contracts)
            except InvalidValueError as error:
                raise InvalidKeyError(getattr(error, "path", ()), f"{error} (with {row.location})") from None
            if case.id in ids:
                hint = 'omit `id`, or make it unique per row, as in `id: "route_{{ name }}"`'
                raise InvalidKeyError(("id",), f"{row.location} repeats the id `{case.id}`; {hint}")
            ids.add(case.id)
            yield case

    def _reject_unused_rows(self, raw: Mapping[str, Json], rows: list[DatasetRow]) -> None:
        """Raise if no column of `rows` is used in the request. With an `id`, the rows may be for an application."""
        if len(rows) == 1 or "id" in raw or "name" in raw or _has_no_messages(raw):
            return
        request = {key: raw[key] for key in REQUEST_KEYS if key in raw}
        used_names = find_used_variables(request, self.files)
        if all(used_names.isdisjoint(row.variables) for row in rows):
            # This raises a more specific error for an undefined variable.
            self._build_row_case(raw, rows[0], used_names, set(), 1)
            columns = ", ".join(list(rows[0].variables)[:12])
            raise InvalidKeyError(
                ("rows",), f"every row would send the same request; use a column in the prompt: {columns}"
            )

    def _build_row_case(
        self,
        raw: Mapping[str, Json],
        row: DatasetRow,
        used_names: set[str],
        known_failure_names: set[str],
        line: int,
        prefix: str | None = None,
        contracts: RowContracts | None = None,
    ) -> Case:
        shared_variables = raw.get("vars", {})
        blank_names = [name for name in get_blank_keys(shared_variables) if name not in row.variables]
        blank_names += get_blank_keys(row.cells)
        source = CaseSource(raw, self.files, {**shared_variables, **row.variables}, blank_names)
        id_key = source.find_key("id", "name")
        # A table with an `id` column often also has comment columns, which are not part of the case.
        omit_unused_columns = id_key and row.from_table and not _has_no_messages(raw)
        variables = dict(shared_variables)
        for name, value in row.variables.items():
            if name not in known_failure_names and (name in used_names or not omit_unused_columns):
                variables[name] = value
        with KeyPathContext(id_key or "dataset"):
            case_id = (
                labels.read_name(source, id_key)
                if id_key
                else self._generate_row_id(source, row, known_failure_names, prefix)
            )
        case = self._build_case(source, case_id, variables, line, contracts)
        return case._replace(row_location=f"{row.path or self.path}:{row.line}")

    def _generate_row_id(
        self, source: CaseSource, row: DatasetRow, known_failure_names: set[str], prefix: str | None
    ) -> str:
        """Return `prefix` or the dataset name, plus a hash of `row`. Other rows and the templates do not affect it."""
        content = {}
        for column, value in row.cells.items():
            key = normalize_header(column) if row.from_table else column
            if value not in ("", None) and key not in known_failure_names:
                content[key] = value
        if prefix is None and "dataset" in source.raw:
            prefix = labels.read_name(source, "dataset")
        prefix = prefix or self._get_default_prefix(source.raw["rows"])
        name = f"{prefix[:100]}-{hash_json(content)[:HASH_DIGITS]}"
        self.row_id_counts[name] += 1
        count = self.row_id_counts[name]
        return name if count == 1 else f"{name}-{count}"

    def _get_default_prefix(self, rows: Json) -> str:
        if not isinstance(rows, str):
            return "row"
        name, _ = split_rows_reference(rows, self.files)
        return get_file_stem(name)

    def _build_case(
        self,
        source: CaseSource,
        case_id: str,
        variables: Mapping[str, Json],
        line: int,
        contracts: RowContracts | None = None,
    ) -> Case:
        only_variables = bool(variables) and _has_no_messages(source.raw)
        turns = list_turn_sources(source)
        if only_variables:
            messages = [{"role": "user", "content": json.dumps(variables, ensure_ascii=False)}]
        else:
            messages = build_messages(source, turns)
        self.sources[case_id] = source
        prompt_files = list_prompt_files(source)
        tools = build_tools(source, prompt_files)
        return Case(
            id=case_id,
            messages=messages,
            contract=contracts.build_contract(source, turns)
            if contracts
            else build_contract(source, self.refusal_pattern, turns),
            turn_count=len(turns),
            params=build_params(source, prompt_files),
            tools=tools,
            tool_results=build_tool_results(source, tools),
            max_steps=source.raw.get("max_steps", DEFAULT_MAX_STEPS),
            variables=variables,
            only_variables=only_variables,
            file=self.path,
            line=line,
            prompt_model=prompt_files[-1].model if prompt_files else None,
            **labels.read_labels(source),
        )


def find_used_variables(raw: Mapping[str, Json], files: FileLoader) -> set[str]:
    """Return the variables used by the templates in `raw`, its prompt and tool files, and their includes."""
    names: set[str] = set()
    for key, value in raw.items():
        if key in (*FILE_KEYS, "tools_file"):
            names |= _find_variables_in_file(files, key, value)
        elif key == "turns" and isinstance(value, list):
            for index, turn in enumerate(value):
                with KeyPathContext(key, index):
                    names |= find_used_variables(turn if isinstance(turn, dict) else {"prompt": turn}, files)
        elif key not in _NON_TEMPLATE_KEYS:
            names |= _find_variables_in_value(files, key, value, "")
    return names


def _find_variables_in_file(files: FileLoader, key: str, name: str) -> set[str]:
    structured_file = load_prompt_file(files, name)
    if structured_file:
        return structured_file.find_used_variables()
    content = files.read_data(name) if key in ("messages_file", "tools_file") else files.read_text(name)
    return _find_variables_in_value(files, key, content, files.find(name))


def _find_variables_in_value(files: FileLoader, key: str, value: Json, path: str) -> set[str]:
    names: set[str] = set()
    for text in iterate_strings(value):
        if "{{" not in text and "{%" not in text:
            continue
        try:
            names |= files.prompts.find_used_names(text, path)
        except InvalidValueError as error:
            if key not in ("why", "owner"):
                raise InvalidKeyError((key,), str(error)) from None
    return names
