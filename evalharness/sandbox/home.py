"""A variant's home directory, which is empty except for links to credentials, toolchains and download caches."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

_CREDENTIALS = """
    .aws .azure .boto .config/gcloud .config/gh .databrickscfg .docker .git-credentials .gitconfig .config/git
    .huggingface .kube .netrc .oci .pgpass .postgresql .ssh Library/Keychains
"""
_TOOLCHAINS = """
    .asdf .tool-versions .bun .conda .condarc .gem .npmrc .nuget .nvm .pip .pyenv .rbenv .rustup .volta .yarn .yarnrc
    .yarnrc.yml .config/go .config/mise .config/pip .config/pnpm .config/pypoetry .config/uv .local/lib
    .local/share/mise Library/Python Library/pnpm Library/Caches/pip Library/Caches/pypoetry Library/Caches/Yarn
"""
_PACKAGE_CACHES = """
    .cargo .gradle .m2 .npm go .cache/deno .cache/go-build .cache/ms-playwright .cache/node .cache/pip .cache/pnpm
    .cache/puppeteer .cache/pypoetry .cache/uv .cache/yarn .local/share/pnpm .local/share/uv
"""
_MODEL_CACHES = """
    .cache/chroma .cache/huggingface .cache/llama.cpp .cache/torch .cache/whisper .keras .ollama nltk_data
"""
_CACHE_DIRECTORIES = (_PACKAGE_CACHES + _MODEL_CACHES).split()
_LINKED_PATHS = [*(_CREDENTIALS + _TOOLCHAINS).split(), *_CACHE_DIRECTORIES]
XDG_DIRECTORIES = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}


def create_home(home: Path, env: Mapping[str, str], shared_paths: Iterable[str], cache_storage: Path) -> None:
    """Create `home`. `shared_paths` are relative to the user's home directory in `env`, and are linked too.

    A cache that the user lacks is created in `cache_storage`, so that fresh state does not repeat its downloads.
    """
    home.mkdir()
    for path in sorted({*_LINKED_PATHS, *map(os.path.normpath, shared_paths)}):
        link = home / path
        source = _resolve_user_path(path, env)
        if not os.access(source, os.F_OK):
            if path not in _CACHE_DIRECTORIES:
                continue
            source = cache_storage / path
            source.mkdir(parents=True)
        if link.parent.resolve().is_relative_to(home):  # otherwise an ancestor is already linked
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def _resolve_user_path(path: str, env: Mapping[str, str]) -> Path:
    for variable, directory in XDG_DIRECTORIES.items():
        if env.get(variable) and Path(path).is_relative_to(directory):
            return Path(env[variable]) / Path(path).relative_to(directory)
    return Path(env.get("HOME") or os.path.expanduser("~")) / path  # noqa: PTH111 (`Path.home` can raise)
