"""Discovery of the interpreter of a function with no `interpreter` setting."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalharness.sandbox.python_environment import find_default_python, find_virtual_env, get_python_path
from evalharness.targets.applications.workers import FunctionName


def find_interpreter(name: FunctionName, directories: Sequence[Path], env: Mapping[str, str]) -> list[str]:
    """Return the command that runs the worker. `directories` lead from the function's up to the root of its copy."""
    if name.is_javascript:
        return ["node"]
    if virtual_env := find_virtual_env(directories, env):
        return [str(get_python_path(virtual_env.resolve()))]
    for directory in directories:
        if (directory / "uv.lock").is_file() and shutil.which("uv", path=env.get("PATH")):
            return ["uv", "run", "--frozen", "--isolated", "--project", str(directory), "python"]
    return [find_default_python(env)]
