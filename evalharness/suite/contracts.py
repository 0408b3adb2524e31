"""Builds the contract of a case, validating that each check can both pass and fail."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence

from evalharness.errors import InvalidValueError
from evalharness.graders import GRADERS, compile_path
from evalharness.graders.grader import ensure_list, is_negated
from evalharness.graders.options import CHECK_PROPERTIES, OPTION_SCHEMAS
from evalharness.model import Check, Contract, Json
from evalharness.suite.keys import InvalidKeyError, KeyPathContext, reject_conflicting_keys
from evalharness.suite.source import CaseSource
from evalharness.suite.validation import Schema
from evalharness.time_limit import TimeLimitError, limit_time

CONTRACT_KEYS = (*CHECK_PROPERTIES, "graders", "turns")
VALIDATION_TIMEOUT_SECONDS = 2.0
_SINGLE_BRACE_PLACEHOLDER = re.compile(r"(?<!\\[pP])\{(\w+)\}")
_JSON_PATH = re.compile(r"\$(\.[^\W\d]|\[)\S*")
_EXPECT_SCHEMAS = {name: Schema(grader.expect_schema) for name, grader in GRADERS.items()}


def build_contract(source: CaseSource, refusal_pattern: str | None, turns: Sequence[CaseSource] = ()) -> Contract:
    checks = []
    for index, turn in enumerate(turns):
        with KeyPathContext("turns", index):
            checks += [check._replace(options={**check.options, "turn": index + 1}) for check in _build_checks(turn)]
    checks += _build_checks(source)
    if checks and "dataset" not in source.raw and all(check.options.get("threshold") == 0 for check in checks):
        raise InvalidValueError("with `threshold: 0` the case could never fail; only a `dataset` is gated on scores")
    if not checks:
        raise InvalidValueError("the case has no `grader`, so it could never fail")
    # The pattern is part of the contract only if it can affect a grade.
    if not any(check.grader == "refusal" for check in checks):
        refusal_pattern = None
    formats = ensure_list(source.raw.get("format", []))
    return Contract(
        tuple(checks),
        fenced_json="fenced_json" in formats,
        think_block="think_block" in formats,
        refusal_pattern=refusal_pattern,
    )


class RowContracts:
    """Shares one contract among the rows of an entry that fill its graders with the same text, such as a label."""

    def __init__(self, used_names: Collection[str], refusal_pattern: str | None) -> None:
        self._used_names = used_names
        self._refusal_pattern = refusal_pattern
        self._contracts: dict[Hashable, Contract] = {}

    def build_contract(self, source: CaseSource, turns: Sequence[CaseSource]) -> Contract:
        variables = source.variables or {}
        values = tuple(variables[name] for name in self._used_names if name in variables)
        if not all(isinstance(value, str) for value in values):  # equal numbers may be spelled differently
            return build_contract(source, self._refusal_pattern, turns)
        key = (values, tuple(variables))
        if key not in self._contracts:
            self._contracts[key] = build_contract(source, self._refusal_pattern, turns)
        return self._contracts[key]


def _build_checks(source: CaseSource) -> list[Check]:
    checks = [_build_check(source, source.raw)] if source.find_key(*CHECK_PROPERTIES) else []
    for index, raw in enumerate(source.raw.get("graders", [])):
        with KeyPathContext("graders", index):
            checks.append(_build_check(source, raw))
    return checks


def _build_check(source: CaseSource, raw: Mapping[str, Json]) -> Check:
    reject_conflicting_keys(raw)
    if "grader" not in raw:
        raise InvalidValueError(f"the case has no `grader`; use one of: {', '.join(GRADERS)}")
    name = raw["grader"]
    options = _read_options(source, name, raw)
    key = "expected" if "expected" in raw else "expect"
    with KeyPathContext(key):
        if raw.get(key) is None and name != "xml":
            raise InvalidValueError(f"`{name}` needs a value in `{key}`")
        check = Check(name, _resolve_expect(source, name, key, raw.get(key, True)), options)
        _validate_check(check, key)
        if is_negated(check) and source.variables:
            _reject_single_braces(check, source.variables)
    return check


def _read_options(source: CaseSource, grader: str, raw: Mapping[str, Json]) -> dict[str, Json]:
    options = {option: raw[option] for option in OPTION_SCHEMAS if option in raw}
    for option in options:
        if grader == "numeric" and option == "field":
            raise InvalidKeyError((option,), "`numeric` takes `field` inside `expect`")
        if option not in GRADERS[grader].options:
            raise InvalidKeyError((option,), f"`{grader}` takes no `{option}`")
    if options.get("match") == "all" and grader not in ("contains", "tool_call"):
        raise InvalidKeyError(("match",), f"`{grader}` takes `match: none`, but not `match: all`")
    for option in options.keys() & {"field", "context_field"}:
        with KeyPathContext(option):
            compile_path(options[option])
    for option in options.keys() & {"reference", "context"}:
        with KeyPathContext(option):
            for text in ensure_list(options[option]):
                if isinstance(text, str) and _JSON_PATH.fullmatch(text):
                    raise InvalidValueError(
                        f"`{option}` is literal text, so the judge would get `{text}` itself; "
                        "to read the context from the output, use `context_field`"
                    )
            options[option] = source.render_value(options[option])
    return options


def _validate_check(check: Check, key: str) -> None:
    validate = GRADERS[check.grader].validate
    if not validate:
        return
    try:
        with limit_time(VALIDATION_TIMEOUT_SECONDS):
            validate(check)
    except TimeLimitError as error:
        raise InvalidValueError(f"checking `{key}` was {error}") from None


def _reject_single_braces(check: Check, variables: Mapping[str, Json]) -> None:
    """Raise if `check.expect` has `{name}` for a variable: it is never rendered, so no output would contain it.

    A list is taken literally.
    """
    if not isinstance(check.expect, str):
        return
    for name in _SINGLE_BRACE_PLACEHOLDER.findall(check.expect):
        if name in variables:
            raise InvalidValueError(f"`{{{name}}}` is not filled in; write `{{{{ {name} }}}}`")


def _resolve_expect(source: CaseSource, grader: str, key: str, raw: Json) -> Json:
    """Return the `expect` value `raw` with its templates rendered and any referenced file loaded."""
    expect = source.render_value(raw)
    if grader == "json_schema" and isinstance(expect, str):
        expect = source.files.read_data(expect)
        if not isinstance(expect, dict):
            raise InvalidValueError(f"`{raw}` does not contain a JSON Schema")
    normalize = GRADERS[grader].normalize
    if normalize:
        expect = normalize(expect)
    for path, cause in _EXPECT_SCHEMAS[grader].find_problems(expect, key):
        raise InvalidKeyError(path, cause)
    if grader in ("python", "javascript"):
        # The source is part of the contract: editing it is editing the test.
        file, _, function = expect.rpartition(":")
        return {
            "function": f"{source.files.tree.resolve(source.files.find(file))}:{function}",
            "source": source.files.read_text(file),
        }
    return expect
