"""Locates the repository, the config and the ledger. Cheap to import, for the read-only commands."""

from pathlib import Path

CONFIG_NAMES = ("evalharness.yml", "evalharness.yaml")
LEDGER_NAME = "ledger.sqlite"


def find_repository_root(directory: Path) -> Path | None:
    """Return the nearest directory at or above `directory` that contains `.git`."""
    for ancestor in (directory, *directory.parents):
        if (ancestor / ".git").exists():
            return ancestor
    return None


def find_config_directory(directory: Path) -> Path:
    """Return the nearest directory with a config, from `directory` up to the repository root, else `directory`."""
    root = find_repository_root(directory)
    for ancestor in (directory, *directory.parents):
        if any((ancestor / name).is_file() for name in CONFIG_NAMES):
            return ancestor
        if ancestor == root:
            break
    return directory


def find_ledger(directory: Path, explicit_path: Path | None) -> Path:
    """Return the ledger at `explicit_path`, a file or a directory. It defaults to the one beside the config."""
    if explicit_path is None:
        return find_config_directory(directory) / ".evalharness" / LEDGER_NAME
    return explicit_path / LEDGER_NAME if explicit_path.is_dir() else explicit_path
