"""The judge's verdicts on labelled examples."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from evalharness.model.contracts import JudgeVerdict
from evalharness.runner.endpoints import POLL_SECONDS
from evalharness.runner.judge import Judge, JudgeError
from evalharness.suite.judge_examples import JudgeExample

MAX_CONCURRENCY = 64  # the host's rate limiter also applies


def judge_examples(
    judge: Judge, examples: Sequence[JudgeExample], must_stop: Callable[[], bool] = lambda: False
) -> list[JudgeVerdict | JudgeError]:
    """Return an uncached verdict or an error for each of `examples`. A duplicate is requested again."""

    def fetch_verdict(example: JudgeExample) -> JudgeVerdict | JudgeError:
        try:
            return judge.fetch_verdict(example.messages, example.check, example.output)
        except JudgeError as error:
            return error

    pool = ThreadPoolExecutor(MAX_CONCURRENCY)
    try:
        futures = [pool.submit(fetch_verdict, example) for example in examples]
        for future in futures:
            while not future.done() and not must_stop() and time.monotonic() < judge.deadline:
                wait([future], POLL_SECONDS)
        cancelled_error = JudgeError("the run was cut short")
        return [future.result() if future.done() else cancelled_error for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
