"""Retries, rate limiting and circuit breaking. The client is scripted, so no test waits for a real timeout."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from evalharness.model import CallError, ErrorCategory, Output, TargetSettings
from evalharness.model.runtime import RetryPolicy
from evalharness.runner.circuit_breaker import RATE_LIMIT_TIMEOUT_SECONDS, HostState
from evalharness.runner.endpoints import Endpoints, Limits
from evalharness.runner.rate_limiter import RateLimiter
from evalharness.targets import PreparedCase, Target
from evalharness.targets.replies import Reply
from tests.support.repo import TEST_RUNTIME

OK = Output("ok")
TIMEOUT = CallError(ErrorCategory.TIMEOUT, "timeout", "slow")
DENIED = CallError(ErrorCategory.DENIED, "denied", "403")
SERVER = CallError(ErrorCategory.TRANSIENT, "server", "500")
LIMITED = CallError(ErrorCategory.RATE_LIMIT, "rate_limit", "429")
CREDIT = CallError(ErrorCategory.FATAL, "credit", "402")
REFUSED = CallError(ErrorCategory.TRANSIENT, "connection", "refused")
BASE = {"variant": "base"}
HEAD = {"variant": "head"}
NOT_CANCELLED = threading.Event()


@dataclass(frozen=True, eq=False)
class ScriptedTarget(Target):
    is_model = True
    respond: object = None

    def build_request(self, case):
        raise NotImplementedError

    def connect(self):
        return SimpleNamespace(call=lambda request, timeout: Reply(self.respond(request)), close=lambda: None)


def build_target(respond, host="one"):
    return ScriptedTarget(TargetSettings(), "m", f"http://{host}", respond=respond)


def open_endpoints(base=None, retry_policy=TEST_RUNTIME.retry_policy):
    probe_case = PreparedCase(SimpleNamespace(id="a"), base, BASE, "", "") if base else None
    return closing(Endpoints(Limits(None, 300, 3600, retry_policy), probe_case))


def send_batch(endpoints, target, requests, **options):
    endpoint = endpoints.prepare_endpoint(target, len(requests))
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(lambda request: endpoint.call(request, **options), requests))


def build_responder(head, base=OK):
    """Return a `respond` with one result per variant, and the list of requests that it receives."""
    requests_seen = []

    def respond(request):
        requests_seen.append(request)
        return base if request == BASE else head

    return respond, requests_seen


def test_default_limits_allow_for_a_reasoning_model():
    limits = Limits.from_settings(None, None, None, 50, RetryPolicy())
    assert limits.timeout >= 2 * 120 and limits.deadline >= 10 * limits.timeout


@pytest.mark.parametrize("shared", [True, False], ids=["one target", "two targets"])
@pytest.mark.parametrize("error", [TIMEOUT, DENIED, SERVER], ids=lambda error: error.error_type)
def test_circuit_stays_closed_when_only_head_fails(error, shared):
    respond, requests_seen = build_responder(error)
    head = build_target(respond)
    base = head if shared else build_target(respond)
    with open_endpoints(base) as endpoints:
        screening_replies = send_batch(endpoints, head, [HEAD] * 150)
        assert endpoints.health_probe_succeeded and not endpoints.open_circuits
        assert screening_replies.count(None) >= 100 and requests_seen.count(BASE) == 1
        for _ in range(3):
            assert [
                reply.result for reply in send_batch(endpoints, base, [BASE] * 10, is_paired=True, is_base=True)
            ] == [OK] * 10
            pairs = send_batch(endpoints, head, [HEAD] * 10, is_paired=True)
            assert [(reply.result, reply.retries) for reply in pairs] == [(error, 0)] * 10
        assert send_batch(endpoints, base, [BASE], is_base=True)[0].result == OK
        assert send_batch(endpoints, head, [HEAD]) == [None]


def test_base_is_not_retried_in_pairs_when_head_is_failing():
    results = {"head": SERVER, "base": OK}
    target = build_target(lambda request: results[request["variant"]])
    with open_endpoints(target) as endpoints:
        send_batch(endpoints, target, [HEAD] * 9)
        results["base"] = SERVER
        assert send_batch(endpoints, target, [BASE], is_paired=True, is_base=True)[0].retries == 0


def test_head_is_called_again_after_a_paired_call_succeeds():
    results = {"head": SERVER, "base": OK}
    target = build_target(lambda request: results[request["variant"]])
    with open_endpoints(target) as endpoints:
        send_batch(endpoints, target, [HEAD] * 9)
        results["head"] = OK
        send_batch(endpoints, target, [HEAD], is_paired=True)
        assert send_batch(endpoints, target, [HEAD])[0].result == OK


def test_pairs_stay_concurrent_when_only_head_times_out():
    barrier = threading.Barrier(8, timeout=20)

    def respond(request):
        if request.get("paired"):
            barrier.wait()
        return OK if request == BASE else TIMEOUT

    target = build_target(respond)
    with open_endpoints(target) as endpoints:
        send_batch(endpoints, target, [HEAD] * 30)
        assert all(send_batch(endpoints, target, [{"paired": True}] * 16, is_paired=True))


@pytest.mark.parametrize("error", [TIMEOUT, DENIED, SERVER], ids=lambda error: error.error_type)
def test_circuit_opens_when_the_health_probe_fails(error):
    respond, requests_seen = build_responder(error, error)
    target = build_target(respond)
    with open_endpoints(target) as endpoints:
        send_batch(endpoints, target, [HEAD] * 150)
        probe_count = requests_seen.count(BASE)
        assert endpoints.open_circuits == {target: error} and not endpoints.run_health_probe()
        assert requests_seen.count(BASE) == probe_count >= 1


def test_hanging_host_receives_one_window_of_calls_and_one_health_probe():
    barrier = threading.Barrier(8, timeout=20)
    requests_seen = []

    def hang(request):
        requests_seen.append(request)
        if request == HEAD:
            barrier.wait()
        return TIMEOUT

    target = build_target(hang)
    with open_endpoints(target) as endpoints:
        send_batch(endpoints, target, [HEAD] * 150)
        assert endpoints.open_circuits == {target: TIMEOUT}
    assert (requests_seen.count(HEAD), requests_seen.count(BASE)) == (8, 1)


def test_no_health_probe_is_sent_while_head_succeeds():
    respond, requests_seen = build_responder(OK)
    target = build_target(respond)
    with open_endpoints(target) as endpoints:
        assert all(send_batch(endpoints, target, [HEAD] * 9)) and not endpoints.health_probe_succeeded
    assert BASE not in requests_seen


@pytest.mark.parametrize("base_result", [OK, CREDIT], ids=["base succeeds", "base fails"])
@pytest.mark.parametrize(
    "error", [CREDIT, CallError(ErrorCategory.RATE_LIMIT, "rate_limit", "429", 9999)], ids=["402", "429"]
)
def test_health_probe_runs_after_a_fatal_error_on_head(error, base_result):
    target = build_target(build_responder(error, base_result)[0])
    with open_endpoints(target) as endpoints:
        send_batch(endpoints, target, [HEAD] * 9)
        assert target in endpoints.open_circuits and not endpoints.health_probe_succeeded
        assert endpoints.run_health_probe() == endpoints.health_probe_succeeded == (base_result == OK)


@pytest.mark.parametrize(("error", "host"), [(REFUSED, "one"), (SERVER, "other")])
def test_no_health_probe_for_a_connection_error_or_another_host(error, host):
    respond, requests_seen = build_responder(error)
    head = build_target(respond)
    with open_endpoints(build_target(respond, host)) as endpoints:
        send_batch(endpoints, head, [HEAD] * 9)
        assert head in endpoints.open_circuits and BASE not in requests_seen


@pytest.mark.parametrize("error", [TIMEOUT, CREDIT], ids=lambda error: error.error_type)
def test_health_probe_runs_when_no_thread_can_start(error, monkeypatch):
    def fail_to_start(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    target = build_target(build_responder(error)[0])
    with open_endpoints(target) as endpoints:
        endpoints.prepare_endpoint(target, 1).call(HEAD)
        assert endpoints.run_health_probe()


def test_circuit_stays_closed_while_an_older_request_is_in_flight():
    started = threading.Event()
    finish = threading.Event()

    def respond(request):
        if request == HEAD:
            return DENIED
        started.set()
        finish.wait(20)
        return OK

    target = build_target(respond)
    with open_endpoints() as endpoints, ThreadPoolExecutor(1) as thread:
        slow = thread.submit(endpoints.prepare_endpoint(target, 1).call, BASE)
        assert started.wait(20)
        assert all(send_batch(endpoints, target, [HEAD] * 20))
        finish.set()
        assert slow.result().result == OK and not endpoints.open_circuits


def test_rate_limit_timeout_is_shared_per_host():
    retry_policy = replace(TEST_RUNTIME.retry_policy, initial_rate_limit_timeout_seconds=0)
    results = [LIMITED] * 4 + [OK]
    base = build_target(lambda request: results.pop(0))
    with open_endpoints(retry_policy=retry_policy) as endpoints:
        send_batch(endpoints, build_target(lambda request: OK), [HEAD])
        assert send_batch(endpoints, base, [BASE], is_base=True)[0].result == OK


def test_rate_limit_timeout_starts_at_the_first_429_and_requires_no_request_in_flight():
    host = HostState("one", RateLimiter(64, 300, slow_start=True), RetryPolicy())
    host.record_success()
    host.record_rate_limit()
    assert not host.is_rate_limit_timeout_exceeded()
    host.rate_limited_since -= RATE_LIMIT_TIMEOUT_SECONDS + 1
    permit = host.rate_limiter.acquire(NOT_CANCELLED)
    assert not host.is_rate_limit_timeout_exceeded()
    host.rate_limiter.release(permit)
    assert host.is_rate_limit_timeout_exceeded()


def acquire_all(rate_limiter):
    return [
        rate_limiter.acquire(SimpleNamespace(wait=lambda seconds: None)) for _ in range(rate_limiter.concurrency_limit)
    ]


def finish_requests(rate_limiter, permits, event):
    for permit in permits:
        rate_limiter.finish_request(permit)
        if event == "success":
            rate_limiter.record_success(permit, 40)
        else:
            getattr(rate_limiter, f"record_{event}")(permit)
        rate_limiter.release(permit)


def test_isolated_timeout_does_not_lower_concurrency():
    rate_limiter = RateLimiter(64, 45, slow_start=True)
    for _ in range(10):
        *others, last = acquire_all(rate_limiter)
        finish_requests(rate_limiter, others, "success")
        finish_requests(rate_limiter, [last], "timeout")
    assert rate_limiter.concurrency_limit == 8


def test_concurrency_decreases_after_queue_timeouts_and_recovers():
    rate_limiter = RateLimiter(64, 45, slow_start=True)
    first, *queued = acquire_all(rate_limiter)
    finish_requests(rate_limiter, [first], "success")
    finish_requests(rate_limiter, queued, "timeout")
    assert rate_limiter.concurrency_limit == 1
    for _ in range(4):
        finish_requests(rate_limiter, acquire_all(rate_limiter), "success")
    assert rate_limiter.concurrency_limit == 8


def test_learned_concurrency_limit_is_rarely_exceeded():
    rate_limiter = RateLimiter(64, 300, slow_start=True)
    rejected_count = 0
    for _ in range(50):
        permits = acquire_all(rate_limiter)
        assert len(permits) >= 4
        rejected_count += len(permits[4:])
        finish_requests(rate_limiter, permits[4:], "rate_limit")
        finish_requests(rate_limiter, permits[:4], "success")
    assert rejected_count <= 12


def test_request_rate_limit_does_not_lower_concurrency():
    rate_limiter = RateLimiter(8, 300, slow_start=True)
    for admitted in (6, 2, 1):
        permits = acquire_all(rate_limiter)
        finish_requests(rate_limiter, permits[admitted:], "rate_limit")
        finish_requests(rate_limiter, permits[:admitted], "success")
    assert rate_limiter.concurrency_limit == 8


REJECTED = CallError(ErrorCategory.BROKEN, "rejected", "HTTP 400", setting="temperature")


def build_requests(temperature, prompts):
    return [{"prompt": str(prompt), "temperature": temperature, "seed": seed} for seed, prompt in enumerate(prompts)]


def test_rejected_setting_blocks_only_unpaired_calls_that_use_it():
    target = build_target(lambda request: REJECTED if request["temperature"] == 0 else OK)
    with open_endpoints() as endpoints:
        assert send_batch(endpoints, target, build_requests(0, range(500))).count(None) > 400
        assert "`temperature`" in endpoints.open_circuits[target].reason
        assert send_batch(endpoints, target, build_requests(1, "a"))[0].result == OK
        assert send_batch(endpoints, target, build_requests(0, "a"), is_paired=True)[0].result == REJECTED


def test_one_rejected_prompt_does_not_block_the_setting():
    target = build_target(lambda request: REJECTED if request["prompt"] == "a" else OK)
    with open_endpoints() as endpoints:
        send_batch(endpoints, target, build_requests(0, "a" * 40))
        assert send_batch(endpoints, target, build_requests(0, "b"))[0].result == OK and not endpoints.open_circuits


def test_retry_delay_and_its_source_are_logged(caplog):
    results = [CallError(ErrorCategory.RATE_LIMIT, "rate_limit", "429", 0.1), SERVER, OK]
    with open_endpoints() as endpoints, caplog.at_level(logging.DEBUG, "evalharness.runner"):
        send_batch(endpoints, build_target(lambda request: results.pop(0)), [HEAD])
    assert "one: rate_limit; retrying in 0.1 s (Retry-After)" in caplog.text
    assert "one: server; retrying in 0.0 s (backoff)" in caplog.text
