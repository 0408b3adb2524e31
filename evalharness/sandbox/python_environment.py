"""Finding the project's Python, and creating a virtual environment from it for one variant."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evalharness.sandbox.environment import prepend_to_path

_TIMEOUT_SECONDS = 60
_BIN_DIRECTORY, _PYTHON_NAME = ("Scripts", "python.exe") if os.name == "nt" else ("bin", "python")
_PRINT_SITE_DIRECTORIES = """
import site
for directory in site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE):
    print(f"import site; site.addsitedir({directory!r})")
"""
_PRINT_PIP_PRESENCE = "import importlib.util; print('yes' if importlib.util.find_spec('pip') else '', end='')"


def get_python_path(environment: Path) -> Path:
    return environment / _BIN_DIRECTORY / _PYTHON_NAME


def find_virtual_env(directories: Iterable[Path], env: Mapping[str, str]) -> Path | None:
    """Return the first virtual environment in `directories`, or else the active one."""
    names = [name for name in (env.get("UV_PROJECT_ENVIRONMENT"), ".venv", "venv") if name]
    candidates = [directory / name for directory in directories for name in names]
    if env.get("VIRTUAL_ENV"):
        candidates.append(Path(env["VIRTUAL_ENV"]))
    # The Python of an environment that was created outside a container may be a broken symlink in it.
    return next((candidate for candidate in candidates if get_python_path(candidate).exists()), None)


def find_poetry_env(directories: Iterable[Path], env: Mapping[str, str]) -> Path | None:
    """Return Poetry's environment for the project. Its name depends on the project's path, so a copy has none."""
    directory = next((directory for directory in directories if (directory / "poetry.lock").is_file()), None)
    if directory is None or not shutil.which("poetry", path=env.get("PATH")):
        return None
    try:
        path = _run_command(["poetry", "env", "info", "--path"], env, directory).strip()
    except subprocess.SubprocessError:
        return None
    return Path(path) if path else None


def find_default_python(env: Mapping[str, str]) -> str:
    """Return our own Python if evalharness is installed with the user's packages, and otherwise `python3`."""
    prefix = Path(sys.prefix)
    is_tool_install = (prefix / "pipx_metadata.json").exists() or (prefix / "uv-receipt.toml").exists()
    if sys.prefix != sys.base_prefix and not is_tool_install and not env.get("CONDA_PREFIX"):
        return sys.executable
    return shutil.which("python3", path=env.get("PATH")) or sys.executable


def create_virtual_env(python: str, directory: Path, env: Mapping[str, str], *, inherits_packages: bool) -> None:
    """Create a virtual environment from `python`, with a `pip` command that installs into it."""
    _run_command([python, "-m", "venv", "--without-pip", str(directory)], env)
    if inherits_packages:
        site_packages = next(directory.glob("[Ll]ib/**/site-packages"))
        (site_packages / "zz_job.pth").write_text(_run_command([python, "-c", _PRINT_SITE_DIRECTORIES], env))
    own_python = str(get_python_path(directory))
    if not _run_command([python, "-c", _PRINT_PIP_PRESENCE], env):
        pip = [shutil.which("pip3", path=env.get("PATH")) or "/usr/bin/pip3", "--python", own_python]
    elif inherits_packages:
        pip = [own_python, "-m", "pip"]
    else:
        pip = [python, "-m", "pip", "--python", own_python]
    for name in ("pip", "pip3"):
        (directory / _BIN_DIRECTORY / name).write_text(f'#!/bin/sh\nexec {shlex.join(pip)} "$@"\n')
        (directory / _BIN_DIRECTORY / name).chmod(0o755)


def activate_virtual_env(env: Mapping[str, str], directory: Path) -> dict[str, str]:
    """Return `env` with `directory` as the environment that pip, uv, Poetry and PDM install into."""
    variables = dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(directory))
    return prepend_to_path(env, directory / _BIN_DIRECTORY) | variables


def _run_command(command: Sequence[str], env: Mapping[str, str], directory: Path | None = None) -> str:
    return subprocess.run(
        command, cwd=directory, env=env, capture_output=True, text=True, check=True, timeout=_TIMEOUT_SECONDS
    ).stdout
