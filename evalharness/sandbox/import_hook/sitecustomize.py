"""Loaded by each Python process in a sandbox, so that it imports the project's code from its own copy.

After `pip install -e`, an environment points into the directory it was installed from, by a path or by an import hook.
After a plain `pip install .`, it holds a copy of that code.
This file runs in the user's interpreter, which may be older than ours, and imports nothing from us.
"""

from __future__ import annotations

import json
import marshal
import os
import sys
from functools import lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

SOURCES = [Path(source) for source in os.environ["EVALHARNESS_SOURCES"].split(os.pathsep)]
COPY = Path(os.environ["EVALHARNESS_COPY"])
BYTECODE_DIRECTORY = os.environ["EVALHARNESS_BYTECODE"]
STDLIB_PARENT = Path(os.__file__).resolve().parent.parent


@lru_cache(maxsize=None)  # noqa: UP033
def map_to_copy(path: str) -> str:
    """Return the copy's equivalent of a `path` in `SOURCES`. Paths in Python environments are unchanged."""
    resolved = Path(path).resolve()
    directories = (resolved, *resolved.parents)
    source = next((source for source in SOURCES if source in directories), None)
    if source is None or COPY in directories:
        return path
    if "site-packages" in resolved.parts or STDLIB_PARENT in resolved.parents:
        return path
    return str(COPY / resolved.relative_to(source))


def map_installed_files(path: Path) -> dict[Path, Path]:
    """Map each file that was installed from `SOURCES`, in the environment of `path`, to its source in the copy."""
    site_packages = next((parent for parent in (path, *path.parents) if parent.name == "site-packages"), None)
    return read_install_records(site_packages) if site_packages else {}


@lru_cache(maxsize=None)  # noqa: UP033
def read_install_records(site_packages: Path) -> dict[Path, Path]:
    sources = {}
    for record in site_packages.glob("*.dist-info/direct_url.json"):
        direct_url = json.loads(record.read_bytes())
        project = unquote(urlsplit(direct_url["url"]).path)
        if "dir_info" not in direct_url or map_to_copy(project) == project:
            continue
        for line in record.with_name("RECORD").read_text(encoding="utf-8").splitlines():
            file = line.partition(",")[0]
            for source in (Path(map_to_copy(project), file), Path(map_to_copy(project), "src", file)):
                if source.is_file():
                    sources[site_packages / file] = source
    return sources


def resolve_copy_spec(spec: ModuleSpec, origin: Path) -> ModuleSpec | None:
    """Return the copy's version of an installed module. Build outputs are still imported from the installed copy."""
    source = map_installed_files(origin).get(origin)
    copy_spec = source and spec_from_file_location(spec.name, source)
    if not copy_spec:
        return None
    if copy_spec.submodule_search_locations:
        copy_spec.submodule_search_locations.append(str(origin.parent))
    return copy_spec


@lru_cache(maxsize=None)  # noqa: UP033
def may_have_project_files(directory: str) -> bool:
    """Return False if no regular file in `directory` has a version in the copy. Testing each file is slow."""
    return map_to_copy(directory) != directory or bool(map_installed_files(Path(directory)))


class CachingLoader(SourceFileLoader):
    """Loads a module that was installed without bytecode, as uv does, and compiles it once for all processes."""

    def get_code(self, fullname: str) -> Any:
        status = Path(self.path).stat()
        name = f"{sys.implementation.cache_tag}-{sys.flags.optimize}-{status.st_mtime_ns}-{status.st_size}"
        file = Path(BYTECODE_DIRECTORY, *Path(self.path).parts[1:], name)
        if file.exists():
            return marshal.loads(file.read_bytes())
        code = super().get_code(fullname)
        self.set_data(str(file), marshal.dumps(code))
        return code


def add_bytecode_cache(spec: ModuleSpec, origin: str) -> ModuleSpec:
    """The copy's modules are not cached, because reading their source is what shows that they are used."""
    is_uncompiled = type(spec.loader) is SourceFileLoader and not os.access(spec.cached or origin, os.F_OK)
    if is_uncompiled and COPY not in Path(origin).parents:
        spec.loader = CachingLoader(spec.name, origin)
    return spec


def find_default_spec(name: str, path: Any, target: Any) -> ModuleSpec | None:
    """Return the spec that Python would find without `CopyFinder`."""
    for finder in sys.meta_path:
        if finder is not CopyFinder and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path, target)
            if spec:
                return spec
    return None


class CopyFinder:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = find_default_spec(name, path, target)
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        if not may_have_project_files(os.path.dirname(spec.origin)) and not os.path.islink(spec.origin):  # noqa: PTH114, PTH120
            return add_bytecode_cache(spec, spec.origin)
        copy_file = map_to_copy(spec.origin)
        if copy_file == spec.origin:
            return resolve_copy_spec(spec, Path(spec.origin)) or add_bytecode_cache(spec, spec.origin)
        if not Path(copy_file).exists():
            raise ModuleNotFoundError(f"this variant has no module {name!r}", name=name)
        return spec_from_file_location(name, copy_file)


sys.path[:] = map(map_to_copy, sys.path)
sys.meta_path.insert(0, CopyFinder)
if "EVALHARNESS_RECORDER" in os.environ:
    import runpy

    runpy.run_path(os.environ["EVALHARNESS_HOOK"])["route_to_recorder"](os.environ["EVALHARNESS_RECORDER"])
