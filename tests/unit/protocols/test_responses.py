"""The classification of responses that real providers send."""

import json

import pytest

from evalharness.graders import grade_trace
from evalharness.model import Check, Contract, ErrorCategory, Output, Trace
from evalharness.targets import KINDS
from evalharness.targets.http.errors import ErrorResponse, find_rejected_setting
from evalharness.targets.http.messages import Response
from evalharness.targets.providers.base import parse_provider_response
from tests.integration.run.test_targets import build_anthropic_response, build_responses_response
from tests.support.server import build_completion, build_error


def parse_body(body, status=200, headers=None, kind="openai"):
    return parse_provider_response(KINDS[kind].protocol, Response(status, headers or {}, json.dumps(body)))


def get_failure_type(output):
    """Return the failure type of `output` under a contract that expects the text "ok"."""
    return grade_trace(Trace(output), Contract((Check("exact", "ok"),))).failure_type


def build_error_body(message="no", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("phases", "text"),
    [(["commentary", "final_answer"], "1"), (["commentary", None], "1"), ([None, None], "01"), (["commentary"], "")],
)
def test_only_the_final_answer_phase_is_graded(phases, text):
    from openai.types.responses import Response as SdkResponse

    body = build_responses_response("text")
    message = body["output"].pop()
    for index, phase in enumerate(phases):
        part = message["content"][0] | {"text": str(index)}
        body["output"].append(message | {"phase": phase, "content": [part]})
    SdkResponse.model_validate(body)
    assert parse_body(body, kind="openai-responses").text == text


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, build_error_body("You have reached your specified API usage limits."), "credit"),
        (400, build_error_body("You have reached your specified workspace API usage limits."), "credit"),
        (429, build_error_body(details={"error_code": "enforced_spend_limit_reached"}), "credit"),
        (422, build_error_body("Budget has been exceeded!", type="budget_exceeded", code="422"), "credit"),
        (402, build_error_body("Insufficient credits"), "credit"),
        (400, [build_error_body("Missing Authorization header.", code=400)], "key"),
        (400, [build_error_body("Missing or invalid Authorization header.", code=400)], "key"),
        (400, [build_error_body("Invalid Authorization header.", code=400)], "key"),
    ],
)
def test_invalid_key_or_exhausted_credit_is_detected_for_any_status(status, body, kind):
    error = parse_body(body, status)
    assert (error.category, error.error_type) == (ErrorCategory.FATAL, kind)


@pytest.mark.parametrize(
    ("target", "variable"),
    [({}, "OPENAI_API_KEY"), ({"kind": "azure"}, "AZURE_OPENAI_API_KEY"), ({"api-key-env": "TEAM_KEY"}, "TEAM_KEY")],
)
def test_a_401_names_the_variable_to_set(repo, endpoint, target, variable):
    repo.commit_suite(endpoint.url, target=target)
    endpoint.respond = lambda request: build_error(401)
    assert f"set {variable}" in repo.run_cli("run", env={"TEAM_KEY": "a-dead-key"}).out


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34.5s"}
IN_FLIGHT = build_error_body(code=402, metadata={"reason": "in_flight_budget_exhausted"})


@pytest.mark.parametrize(
    ("status", "body", "headers", "retry_after"),
    [
        (402, IN_FLIGHT, {"retry-after": "120"}, 120),
        (402, IN_FLIGHT, {}, None),
        (429, [build_error_body(details=[{"@type": "QuotaFailure"}, RETRY_INFO])], {}, 34.5),
        (429, build_error_body(details=[RETRY_INFO]), {"retry-after": "2"}, 2),
        (429, build_error_body(details=[{"retryDelay": "soon"}, 5]), {}, None),
    ],
)
def test_rate_limit_reports_its_retry_delay(status, body, headers, retry_after):
    error = parse_body(body, status, headers)
    assert (error.category, error.retry_after) == (ErrorCategory.RATE_LIMIT, retry_after)


@pytest.mark.parametrize("code", ["json_validate_failed", "tool_use_failed"])
def test_output_rejected_by_the_provider_is_a_model_failure(code):
    output = parse_body(build_error_body(code=code, failed_generation="ok"), 400)
    assert (output.text, get_failure_type(output)) == ("ok", "wrong_value")


@pytest.mark.parametrize(
    ("finish_reason", "kind"),
    [
        ("content_filter: PROHIBITED_CONTENT", "content_filter"),
        ("length", "truncated"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "wrong_value"),
    ],
)
def test_choice_without_a_message_is_a_model_failure_if_its_finish_reason_explains_it(finish_reason, kind):
    assert get_failure_type(parse_body({"choices": [{"index": 0, "finish_reason": finish_reason}]})) == kind


def test_choice_without_a_message_or_explanation_is_not_a_completion():
    assert parse_body({"choices": [{"index": 0, "finish_reason": "stop"}]}).error_type == "no_completion"


@pytest.mark.parametrize(
    ("raw_reason", "expected_reason", "kind"),
    [
        ("model_length", "length", "truncated"),
        ("MAX_TOKENS", "length", "truncated"),
        ("eos", "stop", None),
        ("sensitive", "content_filter", "content_filter"),
        ("Finished", "Finished", None),
    ],
)
def test_finish_reasons_are_normalized(raw_reason, expected_reason, kind):
    output = parse_body(build_completion("ok", raw_reason))
    assert (output.finish_reason, get_failure_type(output)) == (expected_reason, kind)


@pytest.mark.parametrize("finish_reason", ["insufficient_system_resource", "aborted", "error"])
def test_aborted_generation_is_retried(finish_reason):
    assert parse_body(build_completion("ok", finish_reason)).category is ErrorCategory.TRANSIENT


@pytest.mark.parametrize("arguments", ["", " ", None, {}])
def test_empty_arguments_are_normalized_to_an_empty_object(arguments):
    call = {"function": {"name": "now", "arguments": arguments}}
    chat = parse_body(build_completion(None, "tool_calls", {"tool_calls": [call]}))
    item = {"type": "function_call", **call["function"]}
    response = parse_body({"output": [item]}, kind="openai-responses")
    assert chat.tool_calls == response.tool_calls == (("now", "{}"),)


CHAT = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
CACHE = {"cached_tokens": 60, "cache_write_tokens": 10}
REASONING = {"reasoning_tokens": 30}
USAGES = {
    "OpenAI": (CHAT | {"prompt_tokens_details": CACHE, "completion_tokens_details": REASONING}, (100, 50, 60, 10, 30)),
    "DeepSeek": (CHAT | {"prompt_cache_hit_tokens": 60}, (100, 50, 60, 0, 0)),
    "xAI": (CHAT | {"total_tokens": 180, "completion_tokens_details": REASONING}, (100, 80, 0, 0, 30)),
    "only in the total": (CHAT | {"total_tokens": 180}, (100, 80, 0, 0, 30)),
    "with no total": (
        {"prompt_tokens": 100, "completion_tokens": 5, "completion_tokens_details": REASONING},
        (100, 35, 0, 0, 30),
    ),
    "malformed": (CHAT | {"prompt_tokens_details": [], "completion_tokens_details": None}, (100, 50, 0, 0, 0)),
    "more cached than sent": (CHAT | {"prompt_tokens_details": {"cached_tokens": 999}}, (100, 50, 100, 0, 0)),
}


def get_token_counts(output: Output):
    parts = (output.tokens_cached, output.tokens_cache_written, output.tokens_reasoning)
    return (output.tokens_in, output.tokens_out, *parts)


@pytest.mark.parametrize("name", USAGES)
def test_chat_completions_token_counts(name):
    usage, expected_counts = USAGES[name]
    assert get_token_counts(parse_body(build_completion("ok", usage=usage))) == expected_counts


def test_responses_and_anthropic_token_counts():
    from anthropic.types import Usage
    from openai.types.responses import ResponseUsage

    response = {"input_tokens": 100, "output_tokens": 50, "total_tokens": 150}
    response |= {"input_tokens_details": CACHE, "output_tokens_details": REASONING}
    message = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
    message |= {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 30}}
    assert not ResponseUsage.model_validate(response).model_extra
    assert not Usage.model_validate(message).model_extra
    expected_counts = (100, 50, 60, 10, 30)
    assert (
        get_token_counts(parse_body(build_responses_response("text") | {"usage": response}, kind="openai-responses"))
        == expected_counts
    )
    assert (
        get_token_counts(parse_body(build_anthropic_response("text") | {"usage": message}, kind="anthropic"))
        == expected_counts
    )


@pytest.mark.parametrize(
    ("status", "body", "setting"),
    [
        (400, build_error_body("Unsupported value", param="temperature"), "temperature"),
        (400, build_error_body("Invalid schema", param="tools[0].function"), "tools"),
        (400, build_error_body("`temperature` is deprecated for this model."), "temperature"),
        (404, build_error_body("Not found"), "model"),
        (400, build_error_body("The model cannot read this image", param="messages[0]"), None),
        (400, build_error_body("This model's maximum context length is 8192; lower max_tokens"), None),
    ],
)
def test_rejected_setting_is_identified(status, body, setting):
    request = {"model": "m", "messages": [], "temperature": 0, "max_tokens": 9, "tools": []}
    assert (
        find_rejected_setting(request, ErrorResponse.from_response(Response(status, {}, json.dumps(body)), body))
        == setting
    )


NODE_CRASH = """/app/app.js:1
throw new TypeError("no such team");
^

TypeError: no such team
    at Object.<anonymous> (/app/app.js:1:7)

Node.js v22.1.0
"""


@pytest.mark.parametrize(
    ("output", "cause"), [(NODE_CRASH, "TypeError: no such team"), ("Traceback:\nKeyError: 'a'\n", "KeyError: 'a'")]
)
def test_crash_reason_contains_the_exception(repo, output, cause):
    repo.commit_suite("", ["a"])
    repo.write("crash.txt", output)
    command = ["sh", "-c", "cat crash.txt >&2; exit 1"]
    repo.write("evalharness.yml", {"target": {"kind": "command", "command": command}})
    assert f"exit status 1: {cause}" in repo.run_cli("run").out
