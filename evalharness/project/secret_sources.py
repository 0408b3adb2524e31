"""Collects every secret that a run could print, including those that it never sends."""

from evalharness.bounds import LANES
from evalharness.model import Config
from evalharness.project.keys import Overrides, find_secrets_in_use
from evalharness.secrets.environment import find_env_secrets
from evalharness.secrets.urls import find_path_secrets


def collect_secrets(config: Config, overrides: Overrides) -> set[str]:
    """Return the API keys in use, the secrets in the environment, and the path of any URL in `overrides`."""
    secrets = find_secrets_in_use(config, overrides) | find_env_secrets(overrides.env)
    for lane in LANES:
        settings = config.lanes[lane].target
        model = overrides.get_model(settings.kind) or settings.model
        # The URL may have come from a secret. An Azure URL contains the model name, which is not one.
        secrets |= find_path_secrets(overrides.get_url(settings.kind) or "") - {model}
    return secrets
