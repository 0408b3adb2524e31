"""Base's target, and the keys that each variant's host may receive. A change cannot send a key to a new host."""

from dataclasses import replace

from evalharness.errors import UsageError
from evalharness.git.trees import CommitTree
from evalharness.model import Config
from evalharness.project import Project, keys
from evalharness.project.keys import Overrides
from evalharness.project.sandboxes import build_sandbox_spec, get_sandbox
from evalharness.sandbox.sandbox import Sandbox
from evalharness.targets import Target
from evalharness.targets.applications.program import ProgramTarget
from evalharness.targets.providers.base import ProviderTarget


def restrict_target_keys(project: Project, base_config: Config) -> Target:
    """Return head's target without any key that base sends to another host."""
    target = project.target
    overrides = project.options.overrides
    if target.is_program or overrides.get_url(target.settings.kind):
        return target
    withheld = keys.find_foreign_secrets(target.url, base_config, overrides)
    restricted = keys.resolve_target(project.config, project.options.lane, overrides, withheld)
    if restricted.key == target.key and restricted.headers == target.headers:
        return target
    return replace(target, key=restricted.key, headers=restricted.headers)


def restrict_judge_keys(project: Project, base_config: Config) -> ProviderTarget | None:
    """Return head's judge without any key that base sends to another host."""
    judge = project.judge
    overrides = project.options.overrides
    if judge is None or judge.url == overrides.get_url(judge.settings.kind):
        return judge
    restricted = keys.resolve_judge(
        project.config, overrides, keys.find_foreign_secrets(judge.url, base_config, overrides)
    )
    return judge if restricted.is_equivalent(judge) else restricted


def resolve_base_target(
    project: Project, head: Target, config: Config, overrides: Overrides, tree: CommitTree, version: str
) -> Target:
    """Return the target that base's `config` and `overrides` define. Raise UsageError if it cannot be run."""
    lane = project.options.lane
    withheld: frozenset[str] = frozenset()
    head_url_override = project.options.overrides.get_url(head.settings.kind)
    is_another_host = keys.get_origin(keys.get_configured_url(config, lane, overrides)) != keys.get_origin(head.url)
    if head.key and head_url_override and is_another_host:
        withheld = frozenset([head.key])  # the key belongs to the overriding URL's host
    target = keys.resolve_target(config, lane, overrides, withheld)
    if not target.is_application:
        if _has_same_billing(target, head):
            # The change only corrects or adds prices, which is not a cost increase.
            target = replace(
                target,
                settings=replace(target.settings, prices=head.settings.prices, model_prices=head.settings.model_prices),
            )
        return head if target.is_equivalent(head) else target  # share one connection pool
    if isinstance(target, ProgramTarget):
        spec = build_sandbox_spec(target, tree.root, config, overrides.env, _resolve_base_setup(target, head))
        spec = replace(spec, commit=tree, is_compared=True)
        if head_sandbox := get_sandbox(head):
            # Head's `shared` applies to base too, so that the change that adds an entry can use it.
            spec = replace(
                spec,
                shared=list(dict.fromkeys([*spec.shared, *head_sandbox.spec.shared])),
                changed_manifests=head_sandbox.spec.changed_manifests,
            )
        return replace(target, version=version, sandbox=Sandbox(spec))
    url = _resolve_base_service_url(target, head, overrides)
    withheld = keys.find_foreign_secrets(url, config, overrides)
    return replace(keys.resolve_target(config, lane, overrides, withheld, url), version=version)


def _has_same_billing(base: Target, head: Target) -> bool:
    """Return whether `base` and `head` use the same model, host and service tier."""
    if head.is_application or base.model_id != head.model_id:
        return False
    has_same_headers = base.settings.headers == head.settings.headers
    return has_same_headers and base.params.get("service_tier") == head.params.get("service_tier")


def _resolve_base_setup(base: Target, head: Target) -> list[object]:
    """Return the setup of base's copy. It defaults to head's, so that the change that adds `setup` can use it."""
    settings = head.settings if head.settings.kind == base.settings.kind else base.settings
    if settings.base_side:
        return list(settings.base_side.setup)
    if base.settings.setup or settings.setup or base.runs_base_by_default:
        return list(base.settings.setup or settings.setup)
    raise _build_no_base_error("`setup`, the commands that prepare a copy of base")


def _resolve_base_service_url(base: Target, head: Target, overrides: Overrides) -> str:
    base_side = head.settings.base_side
    if head.settings.kind != base.settings.kind or base_side is None or base_side.url is None:
        raise _build_no_base_error("the `url` of a service that runs base")
    url = keys.expand_url(base_side.url, overrides)
    if url == head.url:
        raise UsageError("`base-side.url` is the same as head's URL.")
    return url


def _build_no_base_error(requirement: str) -> UsageError:
    return UsageError(
        f"the target is your own application, and has no base side. Give the target a `base-side` with {requirement}."
    )
