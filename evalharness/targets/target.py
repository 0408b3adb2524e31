"""The base class of targets, which convert a case to a request and a request to a trace."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import ClassVar, NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

from evalharness.errors import FileProblem, InvalidFilesError, InvalidValueError
from evalharness.model import (
    CallError,
    Case,
    ErrorCategory,
    Json,
    ModelId,
    TargetSettings,
    Trace,
    hash_json,
)
from evalharness.targets.conversation import build_text_history, play_conversation
from evalharness.targets.replies import Client, Reply

# Sends one request, with retries. Returns None if the endpoint's circuit is open.
Send = Callable[[Json], Reply | None]


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """A target kind is a subclass that implements `build_request` and `connect`, with an entry in `KINDS`."""

    # The config keys of this kind.
    settings_type: ClassVar[type[TargetSettings]] = TargetSettings
    key_schemas: ClassVar[Mapping[str, Json]] = {}  # the JSON Schema of each kind-specific key
    required_keys: ClassVar[tuple[str, ...]] = ()
    # The URL and API key, unless the config overrides them.
    default_url: ClassVar[str | None] = None
    url_variables: ClassVar[tuple[str, ...]] = ()
    key_variables: ClassVar[tuple[str, ...]] = ()
    # Capabilities.
    is_model: ClassVar[bool] = False  # requires a model name, which LLM_MODEL can supply
    is_program: ClassVar[bool] = False  # runs as a subprocess in a checkout, so it has no URL
    runs_base_by_default: ClassVar[bool] = False  # a program that needs no `base-side` setting
    default_concurrency: ClassVar[int] = 64

    settings: TargetSettings
    model: str
    url: str = ""
    is_full_url: bool = False  # the protocol's path is not appended to `url`
    key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    version: str | None = None  # the hash of an application's code

    @abstractmethod
    def build_request(self, case: Case) -> Json:
        """Return the request body for `case`. Raise `InvalidValueError` if this target cannot run it."""

    @abstractmethod
    def connect(self) -> Client:
        """Return a client that sends requests without retrying them."""

    def build_session_request(self, case: Case, session_id: str) -> Json:
        """Return the request as it is sent. Unlike `build_request`, it is not hashed, so it can have `session_id`."""
        return self.build_request(case) | {"session_id": session_id}

    def build_history(self, case: Case, trace: Trace, turn_number: int) -> list[Json]:
        """Return the messages that `trace`, one turn of the conversation `case`, adds to its history."""
        return build_text_history(trace)

    def run_attempt(self, case: Case, request: Json, send: Send) -> Trace | None:
        """Run one attempt at `case`, in a new session. `request` is the prepared one, with this attempt's seed."""
        if self.is_model and not case.turn_count:
            return self.run(case, request, send)
        session_id = str(uuid4())
        prepared_request = self.build_request(case)

        def run_turn(turn_case: Case) -> Trace | None:
            try:
                turn_request = self.build_session_request(turn_case, session_id)
            except (InvalidValueError, LookupError, TypeError, ValueError) as error:
                return Trace(CallError(ErrorCategory.BROKEN, "rejected", f"the request cannot be built: {error}"))
            return self.run(turn_case, _copy_changes(prepared_request, request, turn_request), send)

        if not case.turn_count:
            return run_turn(case)
        return play_conversation(case, run_turn, partial(self.build_history, case))

    def run(self, case: Case, request: Json, send: Send) -> Trace | None:
        """Send `request` for `case`, or for one turn of it. Return None if no call was made."""
        reply = send(request)
        if reply is None:
            return None
        return Trace(reply.result, (), reply.raw, reply.http_status, reply.latency, reply.retries)

    def get_display_settings(self) -> dict[str, Json]:
        """Return the kind-specific settings that can affect an output, keyed by their names in a diff."""
        return {}

    @classmethod
    def check_settings(cls, raw_settings: Mapping[str, Json]) -> dict[str, str]:
        """Return an error message by key for each problem in `raw_settings` that `key_schemas` cannot detect."""
        return {}

    @property
    def is_application(self) -> bool:
        """Whether the user's code produces the output, so that equal requests do not imply equal behaviour."""
        return not self.is_model or self.settings.from_checkout

    @property
    def endpoint_url(self) -> str:
        return self.url

    @property
    def params(self) -> Mapping[str, Json]:
        return self.settings.params

    @property
    def key_hint(self) -> str:
        """The environment variable or config key that supplies the API key, for error messages."""
        return self.settings.api_key_env or next(reversed(self.key_variables), "`api-key-env`")

    @cached_property
    def model_id(self) -> ModelId:
        return ModelId(self.model, urlsplit(self.url).netloc.lower())

    def is_equivalent(self, other: "Target") -> bool:
        return all(getattr(self, attribute.name) == getattr(other, attribute.name) for attribute in fields(self))

    def prepare(self, case: Case) -> "PreparedCase":
        """Build and hash the request for `case` before any call, so that an invalid case stops the run at no cost."""
        try:
            prompts = case.messages[-case.turn_count :] if case.turn_count else []
            if sum(message["role"] == "user" for message in prompts) != case.turn_count:
                raise InvalidValueError("each of `turns` must be one user message")
            request = self.build_request(case)
        except InvalidValueError as error:
            raise InvalidFilesError([FileProblem(case.file, case.line, str(error))]) from None
        except (LookupError, TypeError, ValueError) as error:
            message = f"the messages or tools cannot be converted to the format of `{self.settings.kind}` ({error!r})"
            raise InvalidFilesError([FileProblem(case.file, case.line, message)]) from None
        # The order of nested keys is significant: in a response schema it affects the model's output.
        identity: list[Json] = [self.endpoint_url, self.version, sorted(request.items())]
        if case.turn_count:
            identity.append([case.turn_count, case.messages])  # a service's template may render only the last prompt
        return PreparedCase(case, self, request, hash_json(identity, sort_keys=False), case.contract.digest)


def _copy_changes(before: Json, after: Json, destination: Json) -> Json:
    """Return `destination` with the values that differ between `before` and `after`, at any depth of objects."""
    if before == after:
        return destination
    if not all(isinstance(value, dict) for value in (before, after, destination)):
        return after
    return {key: _copy_changes(before.get(key), after.get(key), value) for key, value in destination.items()}


class PreparedCase(NamedTuple):
    """A case with the request that one target builds for it."""

    case: Case
    target: Target
    request: Json
    request_hash: str
    contract_hash: str

    @property
    def key(self) -> str:
        """The measurement key: attempts with equal keys have the same request and contract."""
        return f"{self.request_hash}:{self.contract_hash}"
