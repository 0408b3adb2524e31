"""The reader of `draft`, which converts every log format to the same example."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.importers.draft.reading import Reader, json_stream
from tests.support.server import build_completion

MESSAGES = [{"role": "system", "content": "Route."}, {"role": "user", "content": "Héllo"}]
REQUEST = {"model": "m1", "messages": MESSAGES}
RESPONSE_MESSAGE = {"role": "assistant", "content": "billing"}


def build_part_messages(messages):
    return [
        {"role": message["role"], "parts": [{"type": "text", "content": message["content"]}]} for message in messages
    ]


def to_any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": to_key_values(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(to_any_value, value))}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def to_key_values(mapping):
    return [{"key": key, "value": to_any_value(value)} for key, value in mapping.items()]


def build_otlp_spans(*attributes):
    spans = [{"spanId": f"s{index}", "attributes": to_key_values(item)} for index, item in enumerate(attributes)]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def build_otlp_logs(*events):
    records = [{"spanId": "s0", "eventName": name, "body": to_any_value(body)} for name, body in events]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m1"}
CONTENT = {
    "gen_ai.input.messages": build_part_messages(MESSAGES),
    "gen_ai.output.messages": build_part_messages([RESPONSE_MESSAGE]),
}
SEPARATE_INSTRUCTIONS = {
    "gen_ai.system_instructions": build_part_messages(MESSAGES)[0]["parts"],
    "gen_ai.input.messages": build_part_messages(MESSAGES[1:]),
}
INDEXED_ATTRIBUTES = {
    f"gen_ai.prompt.{index}.{key}": message[key] for index, message in enumerate(MESSAGES) for key in message
}
EVENTS = build_otlp_logs(
    ("gen_ai.system.message", {"content": "Route."}),
    ("gen_ai.user.message", {"content": "Héllo"}),
    ("gen_ai.choice", {"index": 0, "message": {"content": "billing"}}),
)
LOG_FORMATS = {
    "pair": [{"request": REQUEST, "response": build_completion("billing")}],
    "bodies as text": [
        {"request": {"body": json.dumps(REQUEST)}, "response": {"body": json.dumps(build_completion("billing"))}}
    ],
    "flat": [REQUEST | {"response": "billing"}],
    "list": [[REQUEST, build_completion("billing")], [{"input": "a", "model": "text-embedding-3"}]],
    "batch": [
        {"custom_id": "1", "body": REQUEST, "response": {"status_code": 200, "body": build_completion("billing")}}
    ],
    "fine-tuning": [{"model": "m1", "messages": [*MESSAGES, RESPONSE_MESSAGE | {"weight": 1}]}],
    "anthropic": [
        {
            "request": {"model": "m1", "system": [{"type": "text", "text": "Route."}], "messages": MESSAGES[1:]},
            "response": {"stop_reason": "end_turn", "content": [{"type": "text", "text": "billing"}]},
        }
    ],
    "responses": [{"request": {"model": "m1", "instructions": "Route.", "input": "Héllo"}, "response": "billing"}],
    "row": [{"id": 1, "model": "m1", "system": "Route.", "Question": "Héllo", "answer": "billing"}],
    "wrapped": [{"data": [REQUEST | {"output": RESPONSE_MESSAGE}]}],
    "console span": [
        {"context": {"span_id": "1"}, "attributes": CHAT | {key: json.dumps(value) for key, value in CONTENT.items()}}
    ],
    "otlp": [
        build_otlp_spans(
            CHAT | CONTENT | SEPARATE_INSTRUCTIONS, CONTENT | {"gen_ai.operation.name": "invoke_agent"}, {"url": "/"}
        )
    ],
    "numbered": [
        build_otlp_spans(
            CHAT
            | INDEXED_ATTRIBUTES
            | {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": "billing"}
        )
    ],
    "events first": [EVENTS, build_otlp_spans(CHAT)],
    "span first": [build_otlp_spans(CHAT), EVENTS],
}


def read_examples(tmp_path, text, name="log.jsonl", column=None, encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding)
    reader = Reader(str(tmp_path / name), column)
    return list(reader.read_examples()), reader.skipped.format_lines(name)


def to_json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_every_log_format_yields_the_same_example(tmp_path, log_format):
    records = LOG_FORMATS[log_format]
    for text, encoding in ((to_json_lines(records), "utf-8-sig"), (json.dumps(records, indent=1), "utf-16")):
        [example], _ = read_examples(tmp_path, text, "calls.log", encoding=encoding)
        assert (example.messages, example.output.text, example.model) == (MESSAGES, "billing", "m1")


def test_records_are_found_among_other_console_output(tmp_path):
    text = f"Starting\n{json.dumps(LOG_FORMATS['console span'][0], indent=4)}\nDone\n"
    [example], skipped = read_examples(tmp_path, text, "out.txt")
    assert (example.line, example.messages, len(skipped)) == (2, MESSAGES, 1)


def test_span_tools_results_and_parameters_are_parsed(tmp_path):
    tool_call = {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"n": 1}}
    result = {"type": "tool_call_response", "id": "c1", "response": {"ok": 1}}
    messages = [
        *build_part_messages(MESSAGES[1:]),
        {"role": "assistant", "parts": [tool_call]},
        {"role": "tool", "parts": [result]},
    ]
    attributes = {"gen_ai.input.messages": messages, "gen_ai.request.max_tokens": 9}
    attributes["gen_ai.tool.definitions"] = [{"type": "function", "name": "find"}]
    [example], _ = read_examples(tmp_path, to_json_lines([build_otlp_spans(CHAT | attributes)]))
    assert example.messages[1]["tool_calls"][0]["function"] == {"name": "find", "arguments": '{"n": 1}'}
    assert example.messages[2] == {"role": "tool", "content": '{"ok": 1}', "tool_call_id": "c1"}
    assert (example.tools, example.params) == ([{"type": "function", "function": {"name": "find"}}], {"max_tokens": 9})


def test_parameters_are_normalized_to_chat_completions(tmp_path):
    schema = {"name": "a", "schema": {"type": "object"}}
    body = {"model": "m1", "input": "Hi", "temperature": "0.3", "max_output_tokens": 24.0, "user": "ann"}
    body |= {"reasoning": {"effort": "low"}, "text": {"format": {"type": "json_schema", **schema}}}
    [example], _ = read_examples(tmp_path, to_json_lines([{"custom_id": "1", "body": body}]))
    assert json.dumps(example.params) == json.dumps(
        {"temperature": 0.3, "max_completion_tokens": 24, "reasoning_effort": "low"}
        | {"response_format": {"type": "json_schema", "json_schema": schema}}
    )


@pytest.mark.parametrize(
    ("invalid_line", "reason"),
    [
        ('{"request": {"messages": [{"ro', "not valid JSON"),
        ('{"request": ', "not valid JSON"),
        ('{"messages": [7]}', "not a valid chat request"),
        ('{"messages": [{"role": "user", "content": " "}]}', "the input is empty"),
        (
            '{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": "data:,"}]}]}',
            "a message contains",
        ),
        (json.dumps(REQUEST | {"temperature": float("nan")}), "`temperature` is not a number"),
        ('{"body": {"model": "m1", "input": "a", "text": 7}}', "not a valid chat request"),
        ('{"resourceSpans": 7}', "not a valid OpenTelemetry span"),
        (json.dumps(build_otlp_spans(CHAT)), "a span with no messages; set OTEL_"),
        (
            json.dumps(build_otlp_spans(CHAT | {"gen_ai.input.messages": '[{"ro'})),
            "a span's messages are not valid JSON",
        ),
    ],
)
def test_invalid_line_is_reported_and_skipped(tmp_path, invalid_line, reason):
    examples, skipped = read_examples(
        tmp_path, to_json_lines([REQUEST]) + invalid_line + "\n" + to_json_lines([REQUEST] * 2)
    )
    assert [example.line for example in examples] == [1, 3, 4]
    assert len(skipped) == 1 and skipped[0].startswith(f"log.jsonl:2: {reason}")


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("in.txt", "a, b\r\n\r\n c \r\n", None),
        ("in.csv", 'Export\n\nid;Message\n1;a, b\n2;"c"\n', None),
        ("in.txt", "id\ttext\n1\ta, b\n2\tc\n", None),
        ("in.csv", 'text,Ticket body\nx,"a, b"\ny,c\n', "ticket body"),
        ("in.jsonl", '"a, b"\n{"anything": "c"}\n', None),
        ("in.json", '["a, b", "c"]', None),
    ],
)
def test_inputs_without_a_logged_request(tmp_path, name, text, column):
    examples, _ = read_examples(tmp_path, text, name, column)
    assert [example.input for example in examples] == ["a, b", "c"]


@given(
    st.lists(st.integers() | st.dictionaries(st.text(max_size=3), st.booleans() | st.text(max_size=9)), max_size=4),
    st.integers(1, 9),
    st.sampled_from([None, 1]),
)
def test_values_are_parsed_across_chunk_boundaries(values, chunk_size, indent):
    with TemporaryDirectory() as directory, mock.patch.object(json_stream, "CHUNK_SIZE", chunk_size):
        path = Path(directory, "log.json")
        for text in (json.dumps(values, indent=indent), "\n".join(json.dumps(item, indent=indent) for item in values)):
            path.write_text(text)
            assert [value for _, value in json_stream.iter_json_values(path)] == values
