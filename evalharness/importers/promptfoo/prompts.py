"""Convert promptfoo's prompts to the request keys of cases.

A prompt that has a file to itself is referenced rather than copied, so that the cases test the real prompt.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from evalharness import strict_json
from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo import nunjucks
from evalharness.importers.promptfoo.source import (
    DATA_SUFFIXES,
    FILE_SCHEME,
    AssertionScope,
    PromptfooSource,
    ScriptReference,
    is_code_reference,
    to_list,
)
from evalharness.model import Json
from evalharness.suite.conversation import build_messages
from evalharness.suite.source import CaseSource, iterate_strings

_FILE_REFERENCE = re.compile(r"\w+://.*|exec:.*|[^\s{}]+\.(txt|md|j2|jsonl?|ya?ml|csv|[cm]?js|ts|py)(:\w+)?")
_SEPARATOR = re.compile(r"^[ \t]*---[ \t]*$", re.MULTILINE)  # between the prompts of one file

_CONVERSATION_VARIABLE = "_conversation"
_UNDEFINED_VARIABLE = re.compile(r"'(\w+)' is undefined")


class PromptfooPrompt(NamedTuple):
    label: str
    keys: Json  # in case file syntax
    template: Json = None  # a string or a list of chat messages
    function: ScriptReference | None = None  # used instead of `template`
    names: tuple[str, ...] = ()  # by which a test or a provider can select it
    config: Json = None
    path: str | None = None  # the file that contains `template`


def is_selected(names: tuple[str, ...], references: Json) -> bool:
    """Return whether `references` selects the prompt or provider with `names`. None selects everything."""
    if references is None:
        return True
    for reference in map(str, to_list(references)):
        prefix = reference[:-1] if reference.endswith("*") else f"{reference}:"
        if any(name == reference or name.startswith(prefix) for name in names):
            return True
    return False


def read_prompts(source: PromptfooSource) -> list[PromptfooPrompt]:
    raw = source.config.get("prompts", "{{prompt}}")
    if isinstance(raw, dict):
        raw = [{"id": key, "label": label} for key, label in raw.items()]
    prompts: list[PromptfooPrompt] = []
    for number, entry in enumerate(to_list(raw), 1):
        entry = entry if isinstance(entry, dict) else {"id": entry}
        for key in sorted(entry.keys() - {"id", "raw", "label", "display", "config"}):
            source.report_omission(f"prompt {number}", f"`{key}` is not supported")
        text = str(entry.get("raw") or entry["id"])
        label = entry.get("label") or (entry.get("raw") and entry.get("id"))
        try:
            entry_prompts = list(_resolve_prompts(source, text, f"p{number}"))
        except InvalidValueError as error:
            source.report_omission(f"prompt {number}", str(error))
            continue
        entry_names = tuple(str(entry[key]) for key in ("id", "label") if key in entry)
        for prompt in entry_prompts:
            names = (*entry_names, *prompt.names)
            prompts.append(prompt._replace(label=str(label or prompt.label), names=names, config=entry.get("config")))
    return prompts


def _resolve_prompts(source: PromptfooSource, raw: str, label: str) -> Iterator[PromptfooPrompt]:
    """Yield `raw` as an inline prompt, or the prompts in the files that it references."""
    if not _FILE_REFERENCE.fullmatch(raw):
        yield _build_inline_prompt(raw, label)
    elif is_code_reference(FILE_SCHEME + raw.removeprefix(FILE_SCHEME)):
        script = source.resolve_script(raw)
        if script.is_python and not script.function:
            raise InvalidValueError(f"`{raw}` names no function")
        label = script.function or PurePosixPath(script.path).stem
        yield PromptfooPrompt(label, {}, function=script, names=(raw.removeprefix(FILE_SCHEME),))
    else:
        for path in source.resolve_paths(raw):
            for prompt in _read_prompt_file(source, path):
                yield prompt._replace(names=(path,), path=path)


def _read_prompt_file(source: PromptfooSource, path: str) -> Iterator[PromptfooPrompt]:
    label = PurePosixPath(path).stem
    if path.endswith((".csv", ".jsonl")):
        raise InvalidValueError(f"`{path}` contains a table of prompts")
    text = source.files.read_text(path)
    if path.endswith(DATA_SUFFIXES):
        try:
            template = source.files.read_data(path)
        except InvalidValueError:
            template = text  # valid JSON only after rendering
        yield PromptfooPrompt(label, {"messages_file": path}, template)
        return
    parts = [text]
    if path.endswith(".txt"):
        parts = [part.strip() for part in _SEPARATOR.split(text) if part.strip()]
    if len(parts) == 1 and not parse_chat(text):
        yield PromptfooPrompt(label, {"prompt_file": path}, parts[0])
        return
    source.report_difference(path, "its prompts are copied into the cases, which will not load after the file changes")
    for number, part in enumerate(parts, 1):
        yield _build_inline_prompt(part, f"{label}{number}")


def _build_inline_prompt(text: str, label: str) -> PromptfooPrompt:
    messages = parse_chat(text)
    if messages:
        return PromptfooPrompt(label, {"messages": messages}, messages)
    return PromptfooPrompt(label, {"prompt": text}, text)


def parse_chat(text: str) -> list[Json] | None:
    """Return the chat messages in the JSON string `text`, or None if it is not a message list."""
    if not text.lstrip().startswith("["):
        return None
    try:
        messages = strict_json.loads(text)
    except ValueError:
        return None
    return messages if all(isinstance(message, dict) and "role" in message for message in messages) else None


def render_prompt(template: Json, variables: Json) -> Json:
    """Render every string in `template` as promptfoo does."""
    if isinstance(template, dict):
        return {key: render_prompt(item, variables) for key, item in template.items()}
    if isinstance(template, list):
        return [render_prompt(item, variables) for item in template]
    return nunjucks.render(template, variables) if isinstance(template, str) else template


def uses_conversation(prompt: PromptfooPrompt) -> bool:
    return any(_CONVERSATION_VARIABLE in text for text in iterate_strings(prompt.template))


def build_request_keys(scope: AssertionScope, prompt: PromptfooPrompt) -> Json:
    """Return a case's prompt keys and `vars`. The prompt stays a template if it renders as in promptfoo."""
    if prompt.function:
        if scope.options.get("prefix") or scope.options.get("suffix"):
            raise InvalidValueError("a prefix or suffix cannot be applied to a prompt function")
        return {"prompt": _build_placeholder_prompt(scope.variables), "vars": scope.variables}
    prompt = _apply_prefix_and_suffix(prompt, scope.options)
    variables = _complete_variables(scope, prompt)
    if variables is not None:
        return {**prompt.keys, "vars": variables}
    rendered = render_prompt(prompt.template, scope.variables)
    if isinstance(rendered, str):
        rendered = parse_chat(rendered) or rendered
    if isinstance(rendered, str) and not rendered.strip():
        rendered = [{"role": "user", "content": rendered}]  # a blank `prompt` would be rejected at load time
    if not isinstance(rendered, str | list):
        rendered = nunjucks.dump_json(rendered)
    message = "evalharness would render it differently, so the rendered prompt is copied into the cases"
    scope.source.report_difference(f"prompt {prompt.label}", message)
    return {"prompt" if isinstance(rendered, str) else "messages": _wrap_in_raw_tags(rendered), "vars": scope.variables}


def _build_placeholder_prompt(variables: Json) -> str:
    """Return a placeholder for a prompt that the target builds. It distinguishes cases and is sent to the judge."""
    lines = []
    for name, value in variables.items():
        if name.isidentifier():
            lines.append(f"{name}: {{{{ {name} }}}}")
        else:
            lines.append(nunjucks.escape_template(f"{name}: {nunjucks.to_string(value)}"))
    return "\n".join(lines) or "(no variables)"


def _apply_prefix_and_suffix(prompt: PromptfooPrompt, options: Json) -> PromptfooPrompt:
    prefix = options.get("prefix") or ""
    suffix = options.get("suffix") or ""
    if not prefix and not suffix:
        return prompt
    if not isinstance(prompt.template, str):
        raise InvalidValueError("a prefix or suffix cannot be applied to a chat prompt")
    text = f"{prefix}{prompt.template}{suffix}"
    return prompt._replace(keys={"prompt": text}, template=text)


def _complete_variables(scope: AssertionScope, prompt: PromptfooPrompt) -> Json | None:
    """Return the variables with undefined ones set to the empty string, or None if `prompt` needs more than that."""
    variables = dict(scope.variables)
    while True:
        try:
            messages = build_messages(CaseSource(prompt.keys, scope.source.files, variables))
            break
        except InvalidValueError as error:
            undefined = _UNDEFINED_VARIABLE.search(str(error))
            if not undefined or undefined[1] in (*variables, "env", _CONVERSATION_VARIABLE):
                return None
            variables[undefined[1]] = ""
    if isinstance(prompt.template, str) and parse_chat(str(messages[0]["content"])):
        return None  # it renders to JSON, which promptfoo sends as chat messages
    for name in sorted(variables.keys() - scope.variables.keys()):
        scope.source.report_difference(
            scope.location, f"the prompt's `{name}` is undefined, so it is set to the empty string"
        )
    return variables


def _wrap_in_raw_tags(value: Json) -> Json:
    """Wrap the strings in `value` in `raw` tags, inside which even `{name}` is literal."""
    if isinstance(value, dict):
        return {key: _wrap_in_raw_tags(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_wrap_in_raw_tags(item) for item in value]
    if not isinstance(value, str) or not re.search(r"[{$%]", value):
        return value
    return nunjucks.escape_template(value) if "endraw" in value else "{% raw %}" + value + "{% endraw %}"
