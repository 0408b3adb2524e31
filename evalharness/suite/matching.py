"""Matches head cases to base cases. Content takes precedence over ids, which get renamed and renumbered."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping

from evalharness.model import Case, Json, hash_json
from evalharness.model.messages import is_instruction

MatchKeyFunction = Callable[[Case], str | None]  # cases with equal keys match; None never matches


def _strip_instructions(case: Case) -> list[Json]:
    """Return the messages of `case` without its instructions, since edits to those are the change under test."""
    return [message for message in case.messages if not is_instruction(message)]


def _hash_conversation(case: Case) -> str:
    return hash_json([_strip_instructions(case), case.turn_count])


def _hash_last_message(case: Case) -> str:
    return hash_json(case.messages[-1])


def _hash_variables(case: Case) -> str | None:
    """Hash the variables, which identify the input even if the change edits the user message's template."""
    return hash_json(case.variables) if case.variables else None


def _add_contract_hash(get_match_key: MatchKeyFunction) -> MatchKeyFunction:
    def get_combined_key(case: Case) -> str | None:
        match_key = get_match_key(case)
        return match_key and match_key + case.contract.digest

    return get_combined_key


_hash_variables_and_contract = _add_contract_hash(_hash_variables)
# Most reliable first. The last message alone is insufficient: many conversations end with "Yes".
_MATCH_KEY_FUNCTIONS: tuple[MatchKeyFunction, ...] = (
    _add_contract_hash(lambda case: hash_json([case.messages, case.variables, case.turn_count])),
    _add_contract_hash(lambda case: _hash_conversation(case) + hash_json(case.variables)),
    _add_contract_hash(_hash_conversation),
    _add_contract_hash(_hash_last_message),
    _hash_variables_and_contract,
    _hash_conversation,
    _hash_variables,
    lambda case: case.id,
)


def match_cases(base: Mapping[str, Case], head: Mapping[str, Case]) -> dict[str, str]:
    """Return a one-to-one mapping from `head` ids to `base` ids for the cases that are in both."""
    matched = {}
    unmatched_head = {}
    for case_id, case in head.items():
        if _is_unchanged_in(base, case):
            matched[case_id] = case_id
        else:
            unmatched_head[case_id] = case
    unmatched_base = {case_id: case for case_id, case in base.items() if case_id not in matched}

    for get_match_key in _MATCH_KEY_FUNCTIONS:
        if not unmatched_base or not unmatched_head:
            break
        if get_match_key in (_hash_variables, _hash_variables_and_contract):
            new_matches = _match_by_key(
                _filter_unique_variables(unmatched_base, base),
                _filter_unique_variables(unmatched_head, head),
                get_match_key,
            )
        else:
            new_matches = _match_by_key(unmatched_base, unmatched_head, get_match_key)
        for head_id, base_id in new_matches.items():
            matched[head_id] = base_id
            del unmatched_head[head_id]
            del unmatched_base[base_id]
    return matched


def _filter_unique_variables(cases: Mapping[str, Case], suite: Mapping[str, Case]) -> dict[str, Case]:
    """Return the `cases` whose variables are unique in `suite`, within their dataset or the must-pass cases.

    Shared variables, such as those from `defaults`, do not identify a case.
    """
    match_keys = {case.id: (case.dataset, _hash_variables(case)) for case in suite.values()}
    key_counts = Counter(match_keys.values())
    return {case_id: case for case_id, case in cases.items() if key_counts[match_keys[case_id]] == 1}


def _is_unchanged_in(base: Mapping[str, Case], case: Case) -> bool:
    """Return whether `base` has `case` with the same id, input and contract. This fast path avoids hashing."""
    base_case = base.get(case.id)
    if base_case is None or base_case.variables != case.variables or base_case.contract != case.contract:
        return False
    return base_case.turn_count == case.turn_count and _strip_instructions(base_case) == _strip_instructions(case)


def _match_by_key(
    base: Mapping[str, Case], head: Mapping[str, Case], get_match_key: MatchKeyFunction
) -> dict[str, str]:
    """Return a mapping from `head` ids to `base` ids for cases with equal match keys.

    Among cases with the same key, those with equal ids are paired first and the rest in order.
    """
    base_keys = {case.id: get_match_key(case) for case in base.values()}
    head_keys = {case.id: get_match_key(case) for case in head.values()}
    matched = {}
    for case_id, match_key in head_keys.items():
        if match_key and base_keys.get(case_id) == match_key:
            matched[case_id] = case_id

    unmatched_ids: defaultdict[str, deque[str]] = defaultdict(deque)
    for case_id, match_key in base_keys.items():
        if match_key and case_id not in matched:
            unmatched_ids[match_key].append(case_id)
    for case_id, match_key in head_keys.items():
        if match_key and case_id not in matched and unmatched_ids[match_key]:
            matched[case_id] = unmatched_ids[match_key].popleft()
    return matched
