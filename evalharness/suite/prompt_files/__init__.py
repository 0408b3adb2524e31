"""Structured prompt files, which define a complete request: roles, parameters and optionally tools."""

from collections.abc import Mapping
from typing import Protocol

from evalharness.model import Json
from evalharness.suite.files import FileLoader
from evalharness.suite.prompt_files.github import GitHubPrompt
from evalharness.suite.prompt_files.prompty import Prompty
from evalharness.suite.source import CaseSource

FILE_KEYS = ("system_file", "messages_file", "prompt_file")
GITHUB_PROMPT_SUFFIXES = ("prompt.yml", "prompt.yaml")


class PromptFile(Protocol):
    model: str | None
    params: Mapping[str, Json]
    tools: list[Json] | None

    def find_used_variables(self) -> set[str]: ...

    def build_messages(self, source: CaseSource) -> list[Json]: ...


def load_prompt_file(files: FileLoader, name: str) -> PromptFile | None:
    """Return the parsed file `name`, or None if it is not in a structured prompt format."""
    if name not in files.prompt_files:
        files.prompt_files[name] = _parse_prompt_file(files, name)
    parsed: PromptFile | None = files.prompt_files[name]
    return parsed


def list_prompt_files(source: CaseSource) -> list[PromptFile]:
    """Return the structured prompt files that `source` references."""
    prompt_files = []
    for key in FILE_KEYS:
        if key in source.raw:
            file = load_prompt_file(source.files, source.raw[key])
            if file:
                prompt_files.append(file)
    return prompt_files


def _parse_prompt_file(files: FileLoader, name: str) -> PromptFile | None:
    lowercase_name = name.lower()
    if lowercase_name.endswith(".prompty"):
        return Prompty(files, name)
    if lowercase_name.endswith(GITHUB_PROMPT_SUFFIXES) and "\nmessages:" in "\n" + files.read_text(name):
        return GitHubPrompt(files, name)
    return None
