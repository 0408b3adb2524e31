"""The provider target kinds. Each combines a wire protocol with a default URL and an authentication scheme."""

from evalharness.protocols import ANTHROPIC, CHAT_COMPLETIONS, RESPONSES
from evalharness.targets.providers.base import ProviderTarget

ANTHROPIC_API_VERSION = "2023-06-01"  # the newest version rejects `temperature`; `headers` can override this one


class OpenAITarget(ProviderTarget):
    protocol = CHAT_COMPLETIONS
    default_url = "https://api.openai.com/v1"
    url_variables = ("LLM_ENDPOINT", "OPENAI_BASE_URL")
    key_variables = ("LLM_API_KEY", "OPENAI_API_KEY")


class ResponsesTarget(ProviderTarget):
    protocol = RESPONSES
    default_url = "https://api.openai.com/v1"
    url_variables = ("OPENAI_BASE_URL",)
    key_variables = ("LLM_API_KEY", "OPENAI_API_KEY")


class AzureTarget(ProviderTarget):
    protocol = CHAT_COMPLETIONS
    key_variables = ("LLM_API_KEY", "AZURE_OPENAI_API_KEY")

    def build_provider_headers(self) -> dict[str, str]:
        return {"api-key": self.key} if self.key else {}


class AnthropicTarget(ProviderTarget):
    protocol = ANTHROPIC
    default_url = "https://api.anthropic.com/v1"
    key_variables = ("LLM_API_KEY", "ANTHROPIC_API_KEY")

    def build_provider_headers(self) -> dict[str, str]:
        return {"anthropic-version": ANTHROPIC_API_VERSION} | ({"x-api-key": self.key} if self.key else {})
