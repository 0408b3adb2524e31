"""The hash of an application's version, which is part of every request hash in the ledger and the baselines."""

from collections.abc import Mapping
from dataclasses import dataclass

from evalharness.model import Json, TargetSettings, hash_json

# For each kind of application: its label in the hashed text, and the config keys of its own settings.
_LABELS = {
    "function": ("FunctionSettings", ("record", "function", "interpreter")),
    "command": ("CommandSettings", ("record", "command")),
    "http": ("ServiceSettings", ("request", "answer")),
}
_PROVIDER_LABELS = ("TargetSettings", ())


def hash_application_version(settings: TargetSettings, file_hashes: Mapping[str, str], executables: set[str]) -> str:
    """Hash an application's settings and files."""
    label, own_keys = _LABELS.get(settings.kind, _PROVIDER_LABELS)
    prices = settings.prices
    base_side = settings.base_side
    values = {
        "kind": settings.kind,
        "model": settings.model,
        "url": settings.url,
        "params": settings.params,
        "api_key_env": settings.api_key_env,
        "headers": settings.headers,
        "prices": prices
        and _Section(
            "Prices",
            {
                "input": prices.input,
                "output": prices.output,
                "cached": prices.cached,
                "cache_write": prices.cache_write,
            },
        ),
        "from_checkout": settings.from_checkout,
        "base_side": base_side and _Section("BaseSideSettings", {"url": base_side.url, "setup": base_side.setup}),
        "setup": settings.setup,
        "paths": settings.paths,
        **{key: getattr(settings, key) for key in own_keys},
    }
    if shared := getattr(settings, "shared", ()):  # omitted if empty, so that older hashes stay valid
        values["shared"] = shared
    return hash_json([repr(_Section(label, values)), file_hashes, sorted(executables)])


@dataclass(frozen=True, repr=False)
class _Section:
    """Settings in the hashed form `Label(name=literal, ...)`, where an absent list is `()`."""

    label: str
    values: Mapping[str, Json]

    def __repr__(self) -> str:
        return f"{self.label}({', '.join(f'{name}={value!r}' for name, value in self.values.items())})"
