"""Convert a test's assertions to built-in graders where the semantics match, and otherwise to code or judge graders."""

from evalharness.errors import InvalidValueError
from evalharness.graders import GRADERS
from evalharness.importers.promptfoo import transforms
from evalharness.importers.promptfoo.code_checks import (
    build_code_grader,
    is_built_in,
    is_code_assertion,
    list_leaf_assertions,
)
from evalharness.importers.promptfoo.graders import build_built_in_grader, build_judge_graders, is_judged
from evalharness.importers.promptfoo.source import AssertionScope, PromptfooSource, to_list
from evalharness.model import Json

_CODE_ONLY_TYPES = ("not-contains-all", "not-icontains-all", "not-is-json")


def build_assertion_set(source: PromptfooSource, test: Json) -> Json:
    """Return all assertions of `test` as one `assert-set`, with every `$ref` resolved."""
    root = {"type": "assert-set", "assert": test["assert"], "threshold": test.get("threshold")}
    return _resolve_references(root, source.config.get("assertionTemplates") or {})


def _resolve_references(assertion: Json, templates: Json) -> Json:
    if "$ref" in assertion:
        name = assertion["$ref"].rpartition("/")[2]
        # A template's own `$ref` is not resolved, because references may form a cycle.
        template = templates.get(name, {"type": "$ref"})
        return _resolve_references(template, {})
    if assertion.get("type") != "assert-set":
        return assertion
    children = []
    for raw_child in to_list(assertion.get("assert")):
        child = _resolve_references(raw_child, templates)
        # An assertion with weight 0 cannot fail and is not scored, but an `assert-set` with weight 0 can fail.
        if list_leaf_assertions(child) and (child.get("weight") != 0 or child["type"] == "assert-set"):
            children.append(child)
    return {**assertion, "assert": children}


def convert_assertion(scope: AssertionScope, assertion: Json) -> list[Json]:
    """Return the graders for `assertion`, and report the parts that cannot be converted."""
    if assertion.get("type") == "assert-set":
        return _convert_set(scope, assertion)
    try:
        return _convert_leaf(scope, assertion)
    except InvalidValueError as error:
        scope.source.report_omission(scope.location, f"the assertion `{assertion.get('type')}`: {error}")
        return []


def _convert_set(scope: AssertionScope, assertions: Json) -> list[Json]:
    if assertions.get("threshold") is not None:
        leaf_assertions = list_leaf_assertions(assertions)
        # If every score is 0 or 1, requiring all to pass is at least as strict as any threshold.
        if not any(is_code_assertion(assertion) or is_judged(assertion) for assertion in leaf_assertions):
            scope.source.report_difference(scope.location, "`threshold` is not used: every grader must pass")
        else:
            try:
                return [build_code_grader(scope, assertions)]
            except InvalidValueError:
                message = "the `threshold` on the mean score: every grader must pass, but a low score passes too"
                scope.source.report_omission(scope.location, message)
    graders = []
    for assertion in assertions["assert"]:
        graders += convert_assertion(scope, assertion)
    return graders


def _convert_leaf(scope: AssertionScope, assertion: Json) -> list[Json]:
    applied_transforms = scope.list_transforms(assertion)
    is_transformed = not all(transforms.is_trim_only(transform) for transform in applied_transforms)
    needs_code = is_transformed or assertion.get("type") in _CODE_ONLY_TYPES
    if is_code_assertion(assertion) or (needs_code and is_built_in(assertion)):
        return [build_code_grader(scope, assertion)]
    if assertion.get("type") == "finish-reason":
        applied_transforms = ()
    field = transforms.to_field_path(applied_transforms)
    if is_judged(assertion):
        graders = build_judge_graders(scope, assertion)
    else:
        graders = [build_built_in_grader(scope.source, assertion, scope.variables, scope.location)]
    if not field:
        return graders
    if "field" not in GRADERS[graders[0]["grader"]].options:
        raise InvalidValueError("it cannot follow a `transform`")
    return [{**grader, "field": field} for grader in graders]
