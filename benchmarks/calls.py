"""`make calls`: the calls of `evalharness check` on a dataset, with an endpoint that replays MMLU-Pro results."""

import argparse
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.environment import print_table
from benchmarks.stopping import FLASH, PRO, read_system
from tests.support.repo import Repo
from tests.support.server import Request, Server

ROW_COUNTS = (200, 1000, 5000)
CHANGES = ("neutral", "gain", "collapse")
RUN_COUNT = 5
CASE = {
    "dataset": "questions",
    "rows": "rows.jsonl",
    "system_file": "prompt.txt",
    "prompt": "{{ index }}",
    "group": "{{ group }}",
    "grader": "exact",
    "expect": "1",
}


def run_checks(recorded: Path, row_count: int, change: str, seed: int) -> list[tuple[str, int]]:
    """Return the verdict and the calls of a first check, and of a second one with the first one's ledger."""
    rng = Random(f"{row_count} {change} {seed}")
    pro, groups = read_system(recorded, "mmlu-pro", PRO)
    flash, _ = read_system(recorded, "mmlu-pro", FLASH)
    scores = {}  # of base and head, by row index
    for index in rng.sample(range(len(pro)), row_count):
        pair = [flash[index][0], pro[index][0]]
        variants = {"neutral": rng.sample(pair, 2), "gain": pair, "collapse": [pair[1], pair[1] * rng.randrange(2)]}
        scores[index] = variants[change]
    if change == "neutral":  # the differing rows are fixed and broken in turn, so the accuracies are equal
        differing = [index for index, (base, head) in scores.items() if base != head]
        scores.update({index: [position % 2, 1 - position % 2] for position, index in enumerate(differing)})

    def respond(request: Request) -> str:
        return str(scores[int(request.prompt)][request.system != "good"])

    with TemporaryDirectory() as directory, Server(respond) as server:
        repo = Repo.create(Path(directory) / "repository")
        repo.write("rows.jsonl", [{"index": index, "group": groups[index]} for index in scores])
        repo.commit_suite(server.url, [CASE])
        results = []
        for prompt in ("first edit", "second edit"):
            repo.write("prompt.txt", prompt)
            result = repo.measure("check")
            results.append((result.verdict, result.report["calls"]))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorded", type=Path, required=True, metavar="DIRECTORY", help="has mmlu-pro.jsonl")
    recorded = parser.parse_args().recorded.resolve()
    rows = []
    for change in CHANGES:
        for row_count in ROW_COUNTS:
            runs = [run_checks(recorded, row_count, change, seed) for seed in range(RUN_COUNT)]
            calls = [f"{fmean(count for _, count in checks):,.0f}" for checks in zip(*runs, strict=True)]
            verdicts = sorted(verdict for checks in runs for verdict, _ in checks)
            summary = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
            rows.append([change, f"{row_count:,}", *calls, summary])
    print_table(["Change", "Rows", "Calls, first check", "Calls, second check", "Verdicts"], rows)


if __name__ == "__main__":
    main()
