"""A raw case, with the files and variables needed to render it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.suite.files import FileLoader

JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2")
_JINJA_SYNTAX = re.compile(
    r"\{%[-+]?\s*raw\b.*?(?:endraw\s*[-+]?%\}|\Z)|\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)|\{#.*?(?:#\}|\Z)",
    re.DOTALL,
)
# The syntax of Python's str.format, string.Template and % operator, and JavaScript's ${name}.
_NON_JINJA_PLACEHOLDER = re.compile(
    r"\{ ?(\w+)(?:[.\[][\w.\[\]]*)?(?:![rsa])?(?::[<>^]?[\d,.]*[sdf%]?)? ?\}|\$(\w+)|%\((\w+)\)[sdfr]"
)


@dataclass(slots=True)
class CaseSource:
    raw: Mapping[str, Json]
    files: FileLoader
    variables: Mapping[str, Json] | None  # None if the case's strings are not templates
    blank: Sequence[str] = ()  # the variables that are null because their YAML value is empty

    @property
    def prompt_variables(self) -> Mapping[str, Json]:
        """The variables, with those in `blank` as empty strings rather than "null"."""
        variables = self.variables or {}
        return {**variables, **dict.fromkeys(self.blank, "")} if self.blank else variables

    def find_key(self, *keys: str) -> str | None:
        """Return the first of `keys` that the case sets."""
        for key in keys:
            if key in self.raw:
                return key
        return None

    def render_text(self, source: str) -> str:
        """Render the template `source` to a string."""
        if self.variables is None or "{" not in source:
            return source
        from evalharness import templates  # Jinja is slow to import, and many suites have no `vars`

        return templates.render_string(source, self.variables)

    def render_value(self, source: Json) -> Json:
        """Render the templates in `source`. A lone `{{ … }}` keeps the type of its value."""
        if self.variables is None:
            return source
        from evalharness import templates

        return templates.render_value(source, self.variables)

    def render_prompt(self, source: str, path: str = "") -> str:
        """Render the prompt `source`. Unlike other templates, it may include files and test undefined variables."""
        if self.variables is None and not self._is_jinja_file(source, path):
            return source
        text = self.files.prompts.render_prompt(source, path, self.prompt_variables) if "{" in source else source
        if text != source:
            self.files.rendered_templates.add(source)
        if "{" in text or "$" in text or "%(" in text:
            self._reject_non_jinja_placeholders(source, path)
        return text

    def _is_jinja_file(self, source: str, path: str) -> bool:
        """Return whether `path` is a template even without `vars`: by suffix, or by including an existing file."""
        if path.lower().endswith(JINJA_SUFFIXES):
            return True
        try:
            return bool(path) and "{%" in source and len(self.files.prompts.collect_sources(source, path)) > 1
        except InvalidValueError:
            return False

    def _reject_non_jinja_placeholders(self, source: str, path: str) -> None:
        """Raise if `source` has a placeholder such as `{name}` for a variable that no Jinja expression uses."""
        prompts = self.files.prompts
        variables = self.variables or {}
        for template in prompts.collect_sources(source, path).values():
            for name, placeholder in _find_non_jinja_placeholders(template):
                is_variable = name in variables or name.casefold() in variables
                if is_variable and name not in prompts.find_used_names(source, path):
                    raise InvalidValueError(
                        f"`{placeholder}` would be sent unfilled; write `{{{{ {name} }}}}`, "
                        "or put it between {% raw %} and {% endraw %} to send it as it is"
                    )


@lru_cache(maxsize=1000)
def _find_non_jinja_placeholders(source: str) -> list[tuple[str, str]]:
    """Return the variable name and the full text of each non-Jinja placeholder in `source`."""
    matches = _NON_JINJA_PLACEHOLDER.finditer(_JINJA_SYNTAX.sub(" ", source))
    return [(match[1] or match[2] or match[3], match[0]) for match in matches]


def iterate_strings(value: Json) -> Iterator[str]:
    """Yield every string in `value`, including keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from iterate_strings(item)
    elif isinstance(value, list):
        for item in value:
            yield from iterate_strings(item)


def has_template(value: Json) -> bool:
    return any("{{" in text or "{%" in text for text in iterate_strings(value))
