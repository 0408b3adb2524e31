"""The environment variables that route a program's connections through the recorder."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from evalharness.targets.recorder.certificates import (
    BUNDLE_VARIABLES,
    EXTRA_BUNDLE_VARIABLE,
    get_authority,
    list_default_bundles,
    merge_bundles,
)

_NODE_HOOK = Path(__file__).with_name("node_hook.cjs")


def write_bundles(env: Mapping[str, str], root: Path, directory: Path) -> dict[str, str]:
    """Write each CA bundle of `env` to `directory` with the recorder's authority added, and return the variables."""
    authority = get_authority().cert_pem.bytes()
    files_by_sources: dict[tuple[str, ...], Path] = {}
    variables = {}
    for name in (*BUNDLE_VARIABLES, EXTRA_BUNDLE_VARIABLE):
        # botocore falls back to the bundle of `requests`, which falls back to curl's.
        fallbacks = {"AWS_CA_BUNDLE": "REQUESTS_CA_BUNDLE", "REQUESTS_CA_BUNDLE": "CURL_CA_BUNDLE"}
        value = env.get(name) or env.get(fallbacks.get(name, name))
        defaults = () if name == EXTRA_BUNDLE_VARIABLE else tuple(list_default_bundles())
        sources = (str(root / value),) if value else defaults
        if sources not in files_by_sources:
            files_by_sources[sources] = directory / f"{name.lower()}.pem"
            files_by_sources[sources].write_bytes(merge_bundles(sources) + authority)
        variables[name] = str(files_by_sources[sources])
    return variables


def list_http_ports(env: Mapping[str, str]) -> list[int]:
    """Return the ports to which any connection is assumed to be HTTP: 443, and those of the API URLs in `env`."""
    urls = " ".join(value for name, value in env.items() if name.endswith(("BASE_URL", "API_BASE", "ENDPOINT")))
    return [443, *map(int, re.findall(r"https?://[^/\s]+:([0-9]{1,5})(?![^/\s])", urls))]


def build_proxy_variables(env: Mapping[str, str], proxy_url: str) -> dict[str, str]:
    """Return the variables that name `proxy_url`. The recorder itself applies the proxy settings of `env`."""
    preload = f"--require {json.dumps(str(_NODE_HOOK), ensure_ascii=False)}"
    has_proxy = any(value for name, value in env.items() if name.lower() in ("http_proxy", "https_proxy", "all_proxy"))
    return {
        "EVALHARNESS_HAS_UPSTREAM_PROXY": "1" if has_proxy else "",
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "EVALHARNESS_PROXY"), proxy_url),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), ""),
        "NODE_OPTIONS": f"{preload} {env.get('NODE_OPTIONS', '')}".strip(),
    }
