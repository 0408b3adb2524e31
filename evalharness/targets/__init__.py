"""The targets that a case can run against. Each kind is a `Target` subclass with an entry in `KINDS`."""

from evalharness.targets.applications.command import CommandTarget
from evalharness.targets.applications.function import FunctionTarget
from evalharness.targets.applications.service import ServiceTarget
from evalharness.targets.providers.kinds import AnthropicTarget, AzureTarget, OpenAITarget, ResponsesTarget
from evalharness.targets.target import PreparedCase, Target

KINDS: dict[str, type[Target]] = {
    "openai": OpenAITarget,
    "openai-responses": ResponsesTarget,
    "azure": AzureTarget,
    "anthropic": AnthropicTarget,
    "http": ServiceTarget,
    "command": CommandTarget,
    "function": FunctionTarget,
}

__all__ = ["KINDS", "PreparedCase", "Target"]
