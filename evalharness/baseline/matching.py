"""Which stored entry belongs to each case. Content takes precedence over the id, as ids get renamed and renumbered."""

from collections import defaultdict
from collections.abc import Mapping

from evalharness.model import Case, hash_json
from evalharness.model.baselines import BaselineEntry, BaselineState
from evalharness.model.messages import is_instruction
from evalharness.targets import PreparedCase

INPUT_HASH_LENGTH = 16


def hash_input(case: Case) -> str:
    """Hash a case's input, which an edit to its instructions or to an application does not change."""
    conversation = [message for message in case.messages if not is_instruction(message)]
    turn_count = [case.turn_count] if case.turn_count else []
    return hash_json([conversation, case.variables, *turn_count])[:INPUT_HASH_LENGTH]


def match_entries(
    state: BaselineState, cases: Mapping[str, PreparedCase], suite: Mapping[str, Case]
) -> dict[str, BaselineEntry]:
    """Return the entry of each of `cases` that has a comparable one.

    A baseline says nothing about another contract, but open drift outlasts one, or any edit to a grader would end it.
    """
    entries = {}
    for stored_id, case_id in match_ids(state, cases, suite).items():
        entry = state.entries[stored_id]
        if entry.is_decreased or entry.contract_hash == cases[case_id].contract_hash:
            entries[case_id] = entry
    return entries


def match_ids(state: BaselineState, cases: Mapping[str, PreparedCase], suite: Mapping[str, Case]) -> dict[str, str]:
    """Return the current id by the stored id. A case is matched by its request, then its input, then its id.

    `suite` also has the cases of other lanes and shards, so that none of `cases` takes their entries.
    """
    if not state.entries:
        return {}
    matches = _match_by_request(state.entries, cases, suite)
    if len(matches) < len(cases):
        _match_by_input(matches, state.entries, cases, suite)
    matched_ids = set(matches.values())
    for case_id in cases:
        if case_id in state.entries and case_id not in matches and case_id not in matched_ids:
            matches[case_id] = case_id
    return {stored_id: case_id for stored_id, case_id in matches.items() if case_id in cases}


def _match_by_request(
    entries: Mapping[str, BaselineEntry], cases: Mapping[str, PreparedCase], suite: Mapping[str, Case]
) -> dict[str, str]:
    """Match equal requests: by id, then with an equal contract, then with any. The newest entry takes precedence."""
    matches = {
        case_id: case_id
        for case_id, prepared in cases.items()
        if case_id in entries and entries[case_id].request_hash == prepared.request_hash
    }
    moved_ids = [case_id for case_id in cases if case_id not in matches]
    by_request = defaultdict(list)
    by_request_and_contract = defaultdict(list)
    for stored_id, entry in _sort_by_last_update(entries) if moved_ids else ():
        if stored_id in cases or stored_id not in suite:  # otherwise it belongs to a case outside this run
            by_request[entry.request_hash].append(stored_id)
            by_request_and_contract[entry.request_hash, entry.contract_hash].append(stored_id)

    unmatched_ids = []
    for case_id in moved_ids:
        prepared = cases[case_id]
        if not _match_last_free(
            by_request_and_contract[prepared.request_hash, prepared.contract_hash], case_id, matches
        ):
            unmatched_ids.append(case_id)
    for case_id in unmatched_ids:
        _match_last_free(by_request[cases[case_id].request_hash], case_id, matches)
    return matches


def _match_by_input(
    matches: dict[str, str],
    entries: Mapping[str, BaselineEntry],
    cases: Mapping[str, PreparedCase],
    suite: Mapping[str, Case],
) -> None:
    """Add to `matches` an entry with the same input for each unmatched case: its own id's, or else a free one."""
    matched_ids = set(matches.values())
    moved_input_hashes = {}
    for case_id, case in suite.items():
        if case_id in matched_ids:
            continue
        input_hash = hash_input(cases[case_id].case if case_id in cases else case)
        if case_id in entries and case_id not in matches and entries[case_id].input_hash == input_hash:
            matches[case_id] = case_id
        else:
            moved_input_hashes[case_id] = input_hash

    # A former id's entry is never deleted, so the most recently updated one takes precedence.
    by_input = defaultdict(list)
    by_input_and_contract = defaultdict(list)
    for stored_id, entry in _sort_by_last_update(entries):
        by_input[entry.input_hash].append(stored_id)
        by_input_and_contract[entry.input_hash, entry.contract_hash].append(stored_id)

    for case_id, input_hash in list(moved_input_hashes.items()):
        contract_hash = cases[case_id].contract_hash if case_id in cases else suite[case_id].contract.digest
        if _match_last_free(by_input_and_contract[input_hash, contract_hash], case_id, matches):
            del moved_input_hashes[case_id]
    for case_id, input_hash in moved_input_hashes.items():
        _match_last_free(by_input[input_hash], case_id, matches)


def _match_last_free(stored_ids: list[str], case_id: str, matches: dict[str, str]) -> bool:
    """Match `case_id` with the last unmatched one of `stored_ids`, and return whether there was one."""
    while stored_ids:
        stored_id = stored_ids.pop()
        if stored_id not in matches:
            matches[stored_id] = case_id
            return True
    return False


def _sort_by_last_update(entries: Mapping[str, BaselineEntry]) -> list[tuple[str, BaselineEntry]]:
    return sorted(entries.items(), key=lambda item: _get_last_update(item[1]))


def _get_last_update(entry: BaselineEntry) -> tuple[str, int]:
    last_date = entry.recent_dates[-1] if entry.recent_dates else ""
    return max(last_date, entry.baseline.created_at[:10]), len(entry.recent_counts)
