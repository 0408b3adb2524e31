"""The files that a target's settings reference, which are part of it regardless of `paths`."""

import glob

from evalharness.model import TargetSettings
from evalharness.targets.applications.command import CommandSettings
from evalharness.targets.applications.function import FunctionSettings
from evalharness.targets.applications.workers import FunctionName


def list_entry_point_globs(settings: TargetSettings) -> list[str]:
    """Return globs for a function's file or a command's arguments. They may match nothing."""
    if isinstance(settings, FunctionSettings):
        name = FunctionName.parse(settings.function)
        return [glob.escape(name.location)] if name.is_file else _list_module_globs(name.location)
    if not isinstance(settings, CommandSettings):
        return []
    globs = []
    previous = ""
    for argument in filter(None, map(str, settings.command)):
        globs += _list_module_globs(argument) if previous == "-m" else [glob.escape(argument)]
        previous = argument
    return globs


def _list_module_globs(module: str) -> list[str]:
    """Return globs for `module` as a file or a package, under any source directory such as `src`."""
    path = glob.escape(module.replace(".", "/"))
    return [f"**/{path}.py", f"**/{path}/__init__.py", f"**/{path}/__main__.py"]
