"""Prompt templates as applications store them: Jinja with includes and optional variables."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import lru_cache
from types import CodeType

from jinja2 import BaseLoader, Environment, StrictUndefined, Template, TemplateNotFound, Undefined, meta

from evalharness.model import Json
from evalharness.templates import TEMPLATE_CACHE_SIZE, find_variable_names, render_compiled
from evalharness.templates.sandbox import RestrictedEnvironment, guard_rendering

FindInclude = Callable[[str, str], str | None]  # (include name, including file) -> path
ReadText = Callable[[str], str]
_MISSING_PREFIX = "\0"  # prefixes the name of an unresolved include; no path can contain it


class _OptionalUndefined(StrictUndefined):
    """An undefined variable that may be tested, as in `{% if name %}`, but not printed."""

    __slots__ = ()
    __bool__ = Undefined.__bool__  # type: ignore[assignment]
    __eq__ = Undefined.__eq__  # type: ignore[assignment]
    __ne__ = Undefined.__ne__  # type: ignore[assignment]
    __hash__ = Undefined.__hash__  # type: ignore[assignment]


_COMPILER = RestrictedEnvironment(_OptionalUndefined)


@lru_cache(maxsize=TEMPLATE_CACHE_SIZE)
def _compile_source(source: str, path: str) -> CodeType:
    return _COMPILER.compile_source(_COMPILER.parse(source, path), path)


class _IncludeLoader(BaseLoader):
    def __init__(self, read_text: ReadText) -> None:
        self._read_text = read_text

    def load(self, environment: Environment, name: str, globals: MutableMapping[str, Json] | None = None) -> Template:
        if name.startswith(_MISSING_PREFIX):
            raise TemplateNotFound(name.removeprefix(_MISSING_PREFIX))
        source = self._read_text(name).removesuffix("\n")  # as Jinja does by default
        return Template.from_code(environment, _compile_source(source, name), globals or {})


class PromptRenderer(RestrictedEnvironment):
    """Renders the prompts of one tree, so that each variant's prompts resolve includes in that variant."""

    def __init__(self, find_include: FindInclude, read_text: ReadText) -> None:
        super().__init__(_OptionalUndefined, _IncludeLoader(read_text))
        self._find_include = lru_cache(maxsize=None)(find_include)
        self._read_text = read_text
        self._templates: dict[tuple[str, str], Template] = {}
        self._sources: dict[tuple[str, str], dict[str, str]] = {}

    def join_path(self, template: str, parent: str) -> str:
        return self._find_include(str(template), parent) or _MISSING_PREFIX + template

    def render_prompt(self, source: str, path: str, variables: Mapping[str, Json]) -> str:
        """Render `source`. `path` is its file, or empty for a string inside a case."""
        with guard_rendering():
            if (source, path) not in self._templates:
                self._templates[source, path] = Template.from_code(self, _compile_source(source, path), self.globals)
            return render_compiled(self._templates[source, path], variables)

    def collect_sources(self, source: str, path: str) -> dict[str, str]:
        """Return, by path, `source` and the sources of the files that it includes by a constant name."""
        if (source, path) in self._sources:
            return self._sources[source, path]
        sources = {path: source}
        pending_paths = [path] if "{%" in source else []
        while pending_paths:
            parent = pending_paths.pop()
            with guard_rendering():
                names = list(meta.find_referenced_templates(self.parse(sources[parent], parent)))
            for name in names:
                included_path = self._find_include(name, parent) if name else None
                if included_path and included_path not in sources:
                    sources[included_path] = self._read_text(included_path)
                    pending_paths.append(included_path)
        self._sources[source, path] = sources
        return sources

    def find_used_names(self, source: str, path: str) -> frozenset[str]:
        """Return the names of the variables that `source` or its includes read."""
        sources = self.collect_sources(source, path).values()
        return frozenset().union(*map(find_variable_names, sources))
