"""The judge: one model that grades every variant of a run, with verdicts cached by question."""

import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future

from evalharness.model import CallError, Case, Check, Contract, Json, Output, Trace, Usage, hash_json, hash_text
from evalharness.model.config import JudgeSettings
from evalharness.model.contracts import JudgeVerdict
from evalharness.runner.endpoints import Endpoints
from evalharness.runner.judge.comparison import (
    COMPARISON_INSTRUCTIONS,
    COMPARISON_SCHEMA,
    build_comparison,
    read_choice,
)
from evalharness.runner.judge.prompt import INSTRUCTIONS, VERDICT_SCHEMA, JudgeError, build_question, read_verdict
from evalharness.runner.usage import compute_usage
from evalharness.secrets.redaction import Redactor
from evalharness.targets.providers.base import ProviderTarget
from evalharness.targets.replies import Reply

__all__ = ["Judge", "JudgeError", "hash_judge"]

log = logging.getLogger(__name__)


def hash_judge(settings: JudgeSettings) -> str:
    """Hash the judge's settings, excluding a URL shared with the target. Only equal hashes have comparable verdicts."""
    target = settings.target
    judge_url = None if settings.shares_host else target.url
    return hash_json([target.kind, judge_url, target.model, target.params, INSTRUCTIONS])


class Judge:
    """A thread-safe client for the judge model."""

    def __init__(self, target: ProviderTarget, endpoints: Endpoints, redactor: Redactor) -> None:
        self.target = target
        self.deadline = endpoints.deadline
        self.disabled_reason: str | None = None  # why its verdicts on cases must not be used
        self.calls = 0
        self.usage = Usage()
        self._endpoint = endpoints.create_judge_endpoint(target)
        self._key_redactor = redactor.copy_without_patterns()
        self._supports_schema = True
        self._verdict_cache: dict[str, Future[JudgeVerdict]] = {}
        self._lock = threading.Lock()

    def get_verdict(
        self, messages: list[Json], check: Check, output: str, tool_use: Mapping[str, Json] | None = None
    ) -> JudgeVerdict:
        """Return the cached or new verdict on `output`. Raise JudgeError, which is not cached, if there is none."""
        if self.disabled_reason:
            raise JudgeError(self.disabled_reason)
        key = hash_text(build_question(check, messages, output, tool_use))
        with self._lock:
            is_first = key not in self._verdict_cache
            verdict = self._verdict_cache.setdefault(key, Future())
        if is_first:
            try:
                verdict.set_result(self.fetch_verdict(messages, check, output, tool_use))
            except Exception as error:
                del self._verdict_cache[key]
                verdict.set_exception(error)
        return verdict.result()

    def fetch_verdict(
        self, messages: list[Json], check: Check, output: str, tool_use: Mapping[str, Json] | None = None
    ) -> JudgeVerdict:
        """Return a verdict without reading or writing the cache, as testing the judge requires."""
        question = build_question(check, messages, output, tool_use)
        return read_verdict(self._fetch_output(INSTRUCTIONS, VERDICT_SCHEMA, question))

    def is_preferred(self, messages: list[Json], check: Check, output: str, other: str) -> bool:
        """Return whether the judge prefers `output` to `other` in both orders, since judges favour a position."""
        orders = {"first": (output, other), "second": (other, output)}
        questions = {position: build_comparison(check, messages, *outputs) for position, outputs in orders.items()}
        return all(
            read_choice(self._fetch_output(COMPARISON_INSTRUCTIONS, COMPARISON_SCHEMA, question)) == position
            for position, question in questions.items()
        )

    def _fetch_output(self, instructions: str, schema: Json, question: str) -> Output:
        """Request structured output. If the server rejects `schema`, omit it from this and later requests."""
        # `question` can contain the target's API key, which must not reach the judge's host.
        question = self._key_redactor.redact_text(question)
        with_schema = self._supports_schema
        reply = self._send_question(instructions, schema if with_schema else None, question)
        if with_schema and (reply is None or _is_rejected(reply)):
            reply = self._send_question(instructions, None, question)
            if reply and isinstance(reply.result, Output):
                log.debug("the judge rejected the output schema; omitting it from later requests")
                self._supports_schema = False
        result = reply.result if reply else self._endpoint.circuit_error
        if isinstance(result, Output):
            return result
        raise JudgeError(result.reason if result else "the run ended before the request was sent")

    def _send_question(self, instructions: str, schema: Json | None, question: str) -> Reply | None:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": question}]
        request = self.target.build_request(Case("judge", messages, Contract(())))
        for name, setting in self.target.protocol.build_json_output_params(schema).items():
            configured = request.pop(name, {})
            if isinstance(configured, dict):
                merged = (setting if schema else {}) | configured
                configured = {key: value for key, value in merged.items() if value is not None}
            if configured:  # a null in `params` removes the schema
                request[name] = configured
        # `is_base`, because head cannot cause errors in these calls.
        reply = self._endpoint.call(request, is_base=True)
        if reply:
            with self._lock:
                self.calls += 1
                self.usage = self.usage.merge(
                    compute_usage(Trace(reply.result), self.target.settings, self.target.model_id)
                )
        return reply


def _is_rejected(reply: Reply) -> bool:
    return isinstance(reply.result, CallError) and reply.result.error_type == "rejected"
