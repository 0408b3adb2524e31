"""Linking installed Node packages into a copy of the project."""

import json
from pathlib import Path


def link_node_packages(source: Path, destination: Path, directories: list[str]) -> None:
    """Recreate the node_modules `directories` of the tree `source` in the tree `destination`, as symlinks.

    A workspace package or a `file:` dependency resolves to its code in `destination`.
    """
    for directory in directories:
        if (destination / directory).parent.is_dir():
            _link_packages(source / directory, destination / directory, source, destination)
    for directory in directories:
        for name, package in _find_file_dependencies((destination / directory).parent).items():
            link = destination / directory / name
            if not link.is_symlink() or not package.is_relative_to(destination) or link.resolve() == package:
                continue
            # pnpm and Yarn install a snapshot of the package, and pnpm puts its dependencies beside that.
            snapshot = link.resolve()
            link.unlink()
            link.symlink_to(package)
            for installed in (snapshot / "node_modules", snapshot.parents[name.count("/")]):
                if installed.is_dir() and installed != (source / directory).resolve():
                    _link_packages(installed, package / "node_modules", source, destination)


def _find_file_dependencies(directory: Path) -> dict[str, Path]:
    """Return the directories of the `file:` dependencies in the package.json in `directory`, by package name."""
    try:
        manifest = json.loads((directory / "package.json").read_bytes())
        sections = [section for key, section in manifest.items() if key.lower().endswith("dependencies")]
        specifiers = [item for section in sections if isinstance(section, dict) for item in section.items()]
        paths = {name: directory / text.removeprefix("file:") for name, text in specifiers if text.startswith("file:")}
    except (OSError, ValueError, AttributeError):
        return {}
    return {name: path.resolve() for name, path in paths.items() if path.is_dir() and ".." not in name}


def _link_packages(installed: Path, link_directory: Path, source: Path, destination: Path) -> None:
    if link_directory.is_symlink():
        return
    link_directory.mkdir(exist_ok=True)
    for package in installed.iterdir():
        link = link_directory / package.name
        if package.is_dir() and (package.name.startswith("@") or package.name == ".bin"):
            _link_packages(package, link, source, destination)
        elif not package.name.startswith(".") and not link.is_symlink() and not link.exists():
            target = package.resolve()
            is_project_code = target.is_relative_to(source) and "node_modules" not in target.relative_to(source).parts
            link.symlink_to(destination / target.relative_to(source) if is_project_code else target)
