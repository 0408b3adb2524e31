"""Helpers that call a program target's client directly, outside a run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from evalharness.locations import find_repository_root
from evalharness.sandbox.sandbox import Sandbox
from evalharness.sandbox.spec import SandboxSpec
from evalharness.targets import KINDS
from tests.support.repo import MINIMAL_ENV


@contextmanager
def open_client(directory, kind="function", env=None, setup=(), **settings):
    root = find_repository_root(directory) or directory
    relative_directory = "/".join(directory.relative_to(root).parts)
    sandbox = Sandbox(SandboxSpec(root, relative_directory, {"PATH": MINIMAL_ENV["PATH"], **(env or {})}, setup=setup))
    target = KINDS[kind](KINDS[kind].settings_type(kind=kind, **settings), kind, sandbox=sandbox)
    with closing(sandbox), closing(target.connect()) as client:
        yield client


def build_input(prompt, **variables):
    defaults = {"system": "", "tools": [], "params": {}, "model": "function"}
    return {
        "id": prompt,
        "prompt": prompt,
        "messages": [{"role": "user", "content": prompt}],
        "vars": variables,
        **defaults,
    }


def call_concurrently(client, prompts, timeout=30):
    client.prepare()
    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(lambda prompt: client.call(build_input(prompt), timeout), prompts))


def format_result(reply):
    """Return the output text of `reply`, or its error type and reason."""
    return getattr(reply.result, "text", None) or f"{reply.result.error_type}: {reply.result.reason}"
