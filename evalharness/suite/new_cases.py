"""A new case as base would have sent it, so that replacing cases cannot hide an edit to their prompt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from evalharness.errors import InvalidValueError
from evalharness.model import Case, Json
from evalharness.suite.builder import REQUEST_KEYS
from evalharness.suite.conversation import build_messages
from evalharness.suite.loading import Suite
from evalharness.suite.prompt_files import list_prompt_files
from evalharness.suite.settings import build_params, build_tools
from evalharness.suite.source import CaseSource
from evalharness.suite.turns import list_turn_sources

Entry = Mapping[str, Json]  # one entry of a case file, merged over its defaults
BaseValues = Mapping[tuple[str, str], Json]  # by key and by the repr of head's value
_SHARED_KEYS = (*REQUEST_KEYS, "vars")


def rebuild_new_cases(base: Suite, head: Suite, base_ids: Mapping[str, str], cases: Iterable[Case]) -> Iterator[Case]:
    """Yield the new ones of `cases` with base's prompt files, and with base's values of the keys that they share.

    A case is omitted if base's templates or files cannot render it.
    """
    new_cases = defaultdict(list)
    for case in cases:
        if case.id not in base_ids:
            new_cases[_get_scope(case)].append(case)
    if not new_cases or not base.sources:
        return

    entry_pairs: defaultdict[str, dict[int, tuple[Entry, Entry]]] = defaultdict(dict)
    for head_id, base_id in base_ids.items():
        entry = head.sources[head_id].raw
        entry_pairs[_get_scope(head.cases[head_id])][id(entry)] = (base.sources[base_id].raw, entry)
    base_entries: defaultdict[str, dict[int, Entry]] = defaultdict(dict)
    for case in base.cases.values():
        base_entries[_get_scope(case)][id(base.sources[case.id].raw)] = base.sources[case.id].raw
    base_files = next(iter(base.sources.values())).files

    for scope, members in new_cases.items():
        pairs = list(entry_pairs[scope].values())
        head_entry = head.sources[members[0].id].raw
        if not pairs and "rows" in head_entry and len(base_entries[scope]) == 1:
            pairs = [(entry, head_entry) for entry in base_entries[scope].values() if "rows" in entry]
        base_values = _find_base_values(pairs)
        for case in members:
            with suppress(InvalidValueError):
                yield _rebuild_case(case, replace(head.sources[case.id], files=base_files), base_values)


def _get_scope(case: Case) -> str:
    """Return the name of the cases with which `case` may share a prompt."""
    return case.dataset or case.file


def _find_base_values(entry_pairs: Iterable[tuple[Entry, Entry]]) -> BaseValues:
    """Return what each of head's values was on base, where all the entries that have it agree."""
    candidates = defaultdict(list)
    for base, head in entry_pairs:
        for key in _SHARED_KEYS:
            candidates[key, repr(head.get(key))].append(base.get(key))
    return {key: values[0] for key, values in candidates.items() if values.count(values[0]) == len(values)}


def _rebuild_case(case: Case, source: CaseSource, base_values: BaseValues) -> Case:
    if case.only_variables:
        return case
    reverted = {key: base_values.get((key, repr(source.raw.get(key))), source.raw.get(key)) for key in _SHARED_KEYS}
    raw = {key: value for key, value in {**source.raw, **reverted}.items() if value is not None}
    head_variables, base_variables = source.raw.get("vars", {}), raw.get("vars", {})

    def revert_variables(variables: Mapping[str, Json]) -> dict[str, Json]:
        """A row's own cells are not among `vars`, and so are kept."""
        return {
            name: base_variables.get(name, value) if head_variables.get(name) == value else value
            for name, value in {**base_variables, **variables}.items()
        }

    variables = None if source.variables is None else revert_variables(source.variables)
    source = replace(source, raw=raw, variables=variables)
    prompt_files = list_prompt_files(source)
    return case._replace(
        messages=build_messages(source, list_turn_sources(source)),
        tools=build_tools(source, prompt_files),
        params=build_params(source, prompt_files),
        variables=revert_variables(case.variables),
    )
