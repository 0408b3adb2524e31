"""The embedding APIs of OpenAI, Gemini, Vertex AI, Bedrock, Cohere and Ollama. Only their tokens are recorded."""

import re
from collections.abc import Sequence

from evalharness.model import Json, Output
from evalharness.model.traces import EMBEDDING
from evalharness.protocols.base import ParsedRequest, WireProtocol
from evalharness.protocols.metadata import add_token_counts, get_string, get_token_count, parse_token_count


class EmbeddingsProtocol(WireProtocol):
    path_pattern = re.compile(
        r"/embed(?:dings)?$|/models/(?P<model>[^/]*embed[^/]*|[^/]+(?=:\w*mbedC))"
        r":(?:embedContent|batchEmbedContents|predict)$"
    )

    def parse_request(self, body: Json) -> ParsedRequest:
        return ParsedRequest([], [], body)

    def parse_response(self, body: Json) -> Output:
        predictions = body.get("predictions") or []
        counts = [
            get_token_count(body, "prompt_tokens"),
            get_token_count(body, "total_tokens"),
            body.get("inputTextTokenCount"),
            body.get("prompt_eval_count"),
            (body.get("usageMetadata") or {}).get("promptTokenCount"),
            ((body.get("meta") or {}).get("billed_units") or {}).get("input_tokens"),
            int(sum(item["embeddings"]["statistics"]["token_count"] for item in predictions)) or None,
        ]
        tokens_in = next((count for count in map(parse_token_count, counts) if count is not None), None)
        output = Output("", EMBEDDING, served_model=get_string(body, "model"))
        return add_token_counts(output, tokens_in, None if tokens_in is None else 0)

    def merge_stream(self, events: Sequence[Json]) -> Json:
        return events[-1]


EMBEDDINGS = EmbeddingsProtocol()
