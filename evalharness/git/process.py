"""Running git. Fetched and created objects go to a scratch repository, never to the clone's .git."""

import base64
import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from evalharness.errors import GitError

TIMEOUT_SECONDS = 300
_CONNECTION_SETTINGS = r"^(remote|http|url|credential|lfs)\.|^core\.sshcommand$"
_PARTIAL_CLONE_SETTINGS = r"^remote\..*\.promisor$|^extensions\.partialclone$"
# A partial clone lazily fetches any missing object that is requested, with all its history.
_NO_LAZY_FETCH = {"GIT_NO_LAZY_FETCH": "1"}
_log = logging.getLogger(__name__)

GitSettings = Sequence[tuple[str, str]]


def build_token_settings(server_url: str, token: str) -> GitSettings:
    """Return settings that send `token` only to `server_url`. The empty value resets the checkout's header."""
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    setting = f"http.{server_url.rstrip('/')}/.extraheader"
    return [(setting, ""), (setting, f"Authorization: Basic {credentials}")]


def _add_settings(env: Mapping[str, str], settings: GitSettings) -> dict[str, str]:
    """Return `env` with `settings` added. As arguments, they would be visible in the process list."""
    env = dict(env)
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    for key, value in settings:
        env[f"GIT_CONFIG_KEY_{count}"] = key
        env[f"GIT_CONFIG_VALUE_{count}"] = value
        count += 1
    env["GIT_CONFIG_COUNT"] = str(count)
    return env


class GitProcess:
    """Runs git commands in the user's clone, or in the scratch repository once it exists."""

    def __init__(self, root: Path, scratch: Path, env: Mapping[str, str], settings: GitSettings = ()) -> None:
        self.root = root
        self.scratch_directory = scratch
        self.remote = "origin"
        self._inherited_env = {**env, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
        self._settings = [("gc.auto", "0"), ("maintenance.auto", "false"), *settings]
        self._clone_env = _add_settings(self._inherited_env, self._settings) | _NO_LAZY_FETCH
        self._scratch_env: dict[str, str] | None = None
        self._scratch_lock = threading.Lock()

    @property
    def _objects_env(self) -> dict[str, str]:
        return self._scratch_env or self._clone_env

    def run(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        """Return the command's stdout. Raise GitError if it fails."""
        return self._run(arguments, stdin, {**self._objects_env, **(env or {})})

    def run_text(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin, env=env)).strip()

    def try_run(self, *arguments: str, in_clone: bool = True) -> str:
        """Return the command's stdout, or "" if it fails. Refs, settings and the index require `in_clone`."""
        env = self._clone_env if in_clone else self._objects_env | _NO_LAZY_FETCH
        try:
            return os.fsdecode(self._run(arguments, b"", env)).strip()
        except GitError:
            return ""

    def _run(self, arguments: Sequence[str], stdin: bytes, env: Mapping[str, str]) -> bytes:
        command = ["git", *arguments]
        _log.debug("%s", " ".join(command))
        try:
            result = subprocess.run(
                command, cwd=self.root, env=env, input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"git {arguments[0]} did not run: {error}") from None
        if result.returncode:
            stderr = " ".join(result.stderr.decode(errors="replace").split())
            raise GitError(f"git {arguments[0]}: {stderr}")
        return result.stdout

    @cached_property
    def _is_partial_clone(self) -> bool:
        return bool(self.try_run("config", "--get-regexp", _PARTIAL_CLONE_SETTINGS))

    def start_object_reader(self) -> "subprocess.Popen[bytes]":
        """Start `git cat-file --batch`, which reads object ids and writes their content."""
        if self._is_partial_clone:
            self.ensure_scratch_repository()  # missing objects are fetched into it
        return subprocess.Popen(
            ["git", "cat-file", "--batch"],
            cwd=self.root,
            env=self._objects_env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # the parent process handles Ctrl-C
        )

    def ensure_scratch_repository(self) -> None:
        """Create the scratch repository, which shares the clone's objects and connection settings."""
        with self._scratch_lock:
            if self._scratch_env is None:
                self._scratch_env = self._create_scratch(self.scratch_directory / "git")

    def _create_scratch(self, directory: Path) -> dict[str, str]:
        paths = ("--git-path", "objects", "--git-path", "shallow")
        object_format, objects, shallow = self.run_text("rev-parse", "--show-object-format", *paths).split("\n")
        settings = [*self._read_connection_settings(), *self._settings]
        env = _add_settings(self._inherited_env, settings) | {"GIT_DIR": str(directory)}
        directory.mkdir(parents=True, exist_ok=True)
        self._run(["init", "--quiet", "--bare", "--template=", f"--object-format={object_format}"], b"", env)
        (directory / "objects/info/alternates").write_bytes(os.fsencode(self.root / objects))
        if (self.root / shallow).exists():
            shutil.copyfile(self.root / shallow, directory / "shallow")
        return env

    def _read_connection_settings(self) -> GitSettings:
        output = self.try_run("config", "--local", "--includes", "--null", "--get-regexp", _CONNECTION_SETTINGS)
        settings = []
        for entry in filter(None, output.split("\0")):
            key, _, value = entry.partition("\n")
            if key != "lfs.storage":  # otherwise git-lfs would download into the clone's store
                settings.append((key, value))
        return settings
