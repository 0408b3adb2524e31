"""A case's daily counts: their dates, outages, and the start date of a decrease."""

import pytest

from evalharness.gate.references.stored_baseline import estimate_start_date
from evalharness.model import PassCounts
from evalharness.model.pass_counts import DailyCounts
from tests.support.baselines import build_unstable_week, run_nightly_schedule


@pytest.mark.parametrize(
    ("passes", "current", "start_day"),
    [
        ([5, 5, 4, 4, 0], PassCounts(0, 35), 4),
        ([5, 1, 0, 0], PassCounts(1, 35), 1),
        ([5, 3, 3, 2], PassCounts(18, 35), 1),
        ([0, 5, 5, 5, 0], PassCounts(0, 35), 4),
        ([5, None, 0], PassCounts(0, 35), 2),
        ([5, 0, None, 0], PassCounts(0, 35), 1),
    ],
)
def test_the_start_date_is_the_best_supported_change_point(passes, current, start_day):
    days = [DailyCounts(count or 0, 0 if count is None else 5, f"day {day}") for day, count in enumerate(passes)]
    assert estimate_start_date(days, PassCounts(20, 20), current) == f"day {start_day}"


def test_counts_are_grouped_by_date_and_include_outages(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"])
    case = run_nightly_schedule(repo, endpoint, build_unstable_week()).get_case("a")
    assert case["nights"] == [[15, 15, "2027-01-02"], [0, 0, "2027-01-03"], [4, 5, "2027-01-04"], [0, 5, "2027-01-05"]]
    assert (case["status"], case["drift_since"]) == ("drift", "2027-01-05")
