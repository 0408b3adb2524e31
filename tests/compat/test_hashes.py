"""A changed hash orphans stored baselines, and turns provider drift into a regression."""

import pytest

from tests.compat.projects import HASHED_SUITES, compute_hashes, read_stored_json


@pytest.mark.parametrize("name", HASHED_SUITES)
def test_request_and_contract_hashes_equal_the_released_ones(repo, endpoint, name):
    assert compute_hashes(repo, endpoint, name) == read_stored_json("hashes-2.json")[name]
