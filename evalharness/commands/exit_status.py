"""From a verdict to the process's exit status."""

from collections.abc import Collection

from evalharness.errors import EXIT_INCONCLUSIVE, EXIT_PASS, EXIT_REGRESSION
from evalharness.model.results import Verdict


def get_exit_status(verdict: Verdict, failing_verdicts: Collection[Verdict]) -> int:
    if verdict not in failing_verdicts:
        return EXIT_PASS
    return EXIT_INCONCLUSIVE if verdict is Verdict.INCONCLUSIVE else EXIT_REGRESSION
