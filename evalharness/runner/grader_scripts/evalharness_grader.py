"""The dispatcher that a Python worker imports to call graders.

This directory has no `__init__.py`, so that importing this file does not import evalharness.
"""

import asyncio
import inspect
import json
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

_ROOT = Path.cwd()  # read on import, because a grader may change the working directory
_CASE_PARAMETER_NAMES = ("case", "test_case", "context", "ctx")


@cache
def _load_module(path: Path, source: str) -> ModuleType:
    """Execute `source` as a module, since base's version of `path` may not be on disk."""
    module = ModuleType(f"evalharness_grader_{len(sys.modules)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    import_root = _find_import_root(path)
    module.__package__ = ".".join(path.parent.relative_to(import_root).parts)  # for relative imports
    sys.path[:0] = [str(path.parent), str(_ROOT), str(import_root)]
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def _find_import_root(path: Path) -> Path:
    """Return the parent of the outermost package of `path`, which may be a namespace package."""
    import_root = path.parent
    while (import_root / "__init__.py").is_file():
        import_root = import_root.parent
    if import_root != path.parent:
        return import_root
    is_importable = all(part.isidentifier() for part in path.parent.relative_to(_ROOT).parts)
    return _ROOT if is_importable else path.parent.parent


def _call_with_case(grader: Any, output: str, case: Any) -> Any:
    """Pass `case` to a required second parameter, or else by name. Other parameters keep their defaults."""
    parameters = list(inspect.signature(grader).parameters.values())[1:]
    if parameters and parameters[0].default is parameters[0].empty and parameters[0].kind < parameters[0].KEYWORD_ONLY:
        return grader(output, case)
    if parameters and parameters[0].kind is parameters[0].VAR_KEYWORD:
        is_wrapper = next(iter(inspect.signature(grader).parameters.values())).kind is parameters[0].VAR_POSITIONAL
        return grader(output, case) if is_wrapper else grader(output)
    return grader(output, **{item.name: case for item in parameters if item.name in _CASE_PARAMETER_NAMES})


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    """Return one loop for all calls, since a grader's module-level client is bound to the first."""
    return asyncio.new_event_loop()


def call_grader(path: str, name: str, source: str, output: str, case: Any) -> Any:
    """Return `{"result": ...}`, or `{"error": ...}` if the grader raises or returns a value that is not JSON."""
    try:
        grader = getattr(_load_module(_ROOT / path, source), name)
        result = _call_with_case(grader, output, case)
        if inspect.isawaitable(result):
            result = _get_event_loop().run_until_complete(result)
        json.dumps(result)  # stricter than the worker's encoder, which converts sets, enums and other objects
    except BaseException as error:
        return {"error": f"{type(error).__name__}: {error}"}
    return {"result": result}
