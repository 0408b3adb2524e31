"""Bedrock's InvokeModel and Vertex AI's rawPredict, whose bodies are in the hosted model's own protocol."""

import re
from collections.abc import Sequence

from evalharness.model import Json, Output
from evalharness.model.traces import EMBEDDING
from evalharness.protocols.anthropic import ANTHROPIC
from evalharness.protocols.base import ParsedRequest, WireProtocol, require_string
from evalharness.protocols.chat_completions import CHAT_COMPLETIONS
from evalharness.protocols.converse import CONVERSE
from evalharness.protocols.embeddings import EMBEDDINGS
from evalharness.protocols.metadata import add_token_counts, normalize_finish_reason, parse_token_count

# The first key of these that a response or a stream's first event has identifies its protocol.
_PROTOCOLS_BY_KEY: dict[str, WireProtocol] = {
    "choices": CHAT_COMPLETIONS,
    "type": ANTHROPIC,
    "output": CONVERSE,  # Amazon Nova
    "messageStart": CONVERSE,
    EMBEDDING: EMBEDDINGS,
    "embeddings": EMBEDDINGS,
}


class HostedModelProtocol(WireProtocol):
    path_pattern = re.compile(
        r"/models?/(?!count-tokens:)(?P<model>.+)(?:/invoke(?:-with-response-stream)?|:(?:streamR|r)awPredict)$"
    )

    def parse_request(self, body: Json) -> ParsedRequest:
        return (ANTHROPIC if "anthropic_version" in body else CHAT_COMPLETIONS).parse_request(body)

    def parse_response(self, body: Json) -> Output:
        if "generation" not in body:
            return _find_protocol(body).parse_response(body)
        output = Output(require_string(body["generation"]), normalize_finish_reason(body.get("stop_reason")))  # Llama
        tokens_in = parse_token_count(body.get("prompt_token_count"))
        return add_token_counts(output, tokens_in, parse_token_count(body.get("generation_token_count")))

    def merge_stream(self, events: Sequence[Json]) -> Json:
        if "generation" not in events[0]:
            return _find_protocol(events[0]).merge_stream(events)
        body = {key: value for event in events for key, value in event.items() if value is not None}
        return body | {"generation": "".join(event.get("generation") or "" for event in events)}


HOSTED_MODEL = HostedModelProtocol()


def _find_protocol(body: Json) -> WireProtocol:
    """Return the protocol of a response or an event. Raise LookupError if it is unknown."""
    return [protocol for key, protocol in _PROTOCOLS_BY_KEY.items() if key in body][0]  # noqa: RUF015
