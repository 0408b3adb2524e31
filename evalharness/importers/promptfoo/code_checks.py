"""Convert assertions that run as code. Each becomes a small file that a `python` or `javascript` grader references."""

import ast
import re
import textwrap

from evalharness import strict_json
from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo import nunjucks, transforms
from evalharness.importers.promptfoo.generated import choose_javascript_suffix, to_javascript_literal, to_python_literal
from evalharness.importers.promptfoo.graders import CONTAINS_TYPES, split_list
from evalharness.importers.promptfoo.source import AssertionScope, is_code_reference, is_file_reference, to_list
from evalharness.model import Json

_UNSUPPORTED_CONTEXT_ACCESS = re.compile(
    r"\b(providerResponse|logProbs)\b|\bcontext\W{1,3}(?:get\W\W)?(metadata|trace|provider|test(?!\W{1,4}vars))\b"
)
_PYTHON_HEADER = "import json\n\nimport promptfoo_checks as promptfoo"
_JAVASCRIPT_HEADER = 'const promptfoo = require("./promptfoo_checks.cjs");'
NODE_REQUIRED_NOTE = "JavaScript requires `node`, which is not in the action's image: in a workflow, use a `run:` step"

_QUOTED_OR_SEMICOLON = re.compile(r"""\\.|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?:\\.|[^`\\])*`|;""")
# The Python and JavaScript expression for each string assertion. Generated file names hash this code.
_TEXT_CHECKS = {
    "equals": ("{text} == {value}", "{text} === {value}"),
    "starts-with": ("{text}.startswith({value})", "{text}.startsWith({value})"),
    "regex": ("bool(re.search({value}, {text}))", "new RegExp({value}).test({text})"),
    "contains": ("{value} in {text}", "{text}.includes({value})"),
    "contains-any": ("any(each in {text} for each in {value})", "{value}.some((each) => {text}.includes(each))"),
    "contains-all": ("all(each in {text} for each in {value})", "{value}.every((each) => {text}.includes(each))"),
}


def is_code_assertion(assertion: Json) -> bool:
    return str(assertion.get("type")).removeprefix("not-") in ("javascript", "python")


def list_leaf_assertions(assertion: Json) -> list[Json]:
    """Return `[assertion]`, or for an `assert-set` all its non-set descendants."""
    if assertion.get("type") != "assert-set":
        return [assertion]
    leaves = []
    for child in to_list(assertion.get("assert")):
        leaves += list_leaf_assertions(child)
    return leaves


def build_code_grader(scope: AssertionScope, assertion: Json) -> Json:
    """Return a code grader for one assertion, or for an `assert-set` whose scores are aggregated."""
    builder = _CheckFileBuilder(scope, is_python=not _needs_javascript(scope, assertion))
    text = builder.render(assertion)
    if builder.is_python:
        try:
            ast.parse(text)
        except (SyntaxError, RecursionError) as error:
            raise InvalidValueError(f"it is not valid Python: {getattr(error, 'msg', error)}") from None
        return {"grader": "python", "expect": f"{scope.source.generated.add('check', '.py', text)}:check"}
    scope.source.report_manual_step("assertions", NODE_REQUIRED_NOTE)
    path = scope.source.generated.add("check", choose_javascript_suffix(builder.scripts), text)
    return {"grader": "javascript", "expect": f"{path}:check"}


def _needs_javascript(scope: AssertionScope, root: Json) -> bool:
    needs_python = False
    needs_javascript = False
    for assertion in list_leaf_assertions(root):
        if is_code_assertion(assertion):
            value = assertion.get("value")
            is_python = (
                scope.source.resolve_script(value).is_python
                if is_code_reference(value)
                else "python" in assertion["type"]
            )
            needs_python |= is_python
            needs_javascript |= not is_python
        elif not is_built_in(assertion):
            raise InvalidValueError(f"`{assertion.get('type')}` cannot be run as code")
        for transform in scope.list_transforms(assertion):
            needs_python |= transforms.needs_python(transform)
            needs_javascript |= transforms.needs_javascript(transform)
    if needs_python and needs_javascript:
        raise InvalidValueError("with its `transform`, it needs both Python and JavaScript in one check")
    return needs_javascript


class _CheckFileBuilder:
    def __init__(self, scope: AssertionScope, *, is_python: bool) -> None:
        self.is_python = is_python
        self.scripts: list[str] = []  # paths of the user's scripts that the check calls
        self._scope = scope
        self._format_literal = to_python_literal if is_python else to_javascript_literal
        self._functions: list[str] = []

    def render(self, assertion: Json) -> str:
        root = self._render_assertion(assertion)
        parses_json = self._scope.parses_json
        if self.is_python:
            export_line = f"check = promptfoo.grader({root}{', parse_json=True' if parses_json else ''})"
            return "\n\n\n".join([_PYTHON_HEADER, *self._functions, export_line]) + "\n"
        export_line = f"exports.check = promptfoo.grader({root}{', { parseJson: true }' if parses_json else ''});"
        return "\n\n".join([_JAVASCRIPT_HEADER, *self._functions, export_line]) + "\n"

    def _render_assertion(self, assertion: Json) -> str:
        threshold = assertion.get("threshold")
        if threshold is not None and not strict_json.is_number(threshold):
            raise InvalidValueError("its `threshold` is not a number")
        if assertion["type"] == "assert-set":
            parts = []
            for child in assertion["assert"]:
                parts.append(f"[{float(child.get('weight', 1))}, {self._render_assertion(child)}]")
            return f"promptfoo.weighted({self._format_literal(threshold)}, [{', '.join(parts)}])"
        options = {}
        transform_calls = [self._render_transform(transform) for transform in self._scope.list_transforms(assertion)]
        if transform_calls:
            options["transforms"] = f"[{', '.join(transform_calls)}]"
        if assertion["type"].startswith("not-"):
            options["negated"] = self._format_literal(True)
        for key in ("threshold", "config"):
            if assertion.get(key) is not None:
                options[key] = self._format_literal(assertion[key])
        arguments = [self._render_code(assertion)]
        if self.is_python:
            arguments += [f"{key}={value}" for key, value in options.items()]
        elif options:
            arguments.append("{ " + ", ".join(f"{key}: {value}" for key, value in options.items()) + " }")
        return f"promptfoo.assertion({', '.join(arguments)})"

    def _render_code(self, assertion: Json) -> str:
        value = assertion.get("value")
        if not is_code_assertion(assertion):
            return self._define_function(
                "assertion", build_built_in_body(self._scope, assertion, is_python=self.is_python)
            )
        if is_code_reference(value):
            return self._render_file_call(value, "get_assert")
        code = self._scope.resolve_value(value)
        if not isinstance(code, str) or not code.strip() or code.startswith("package:"):
            raise InvalidValueError("its `value` is neither inline code nor a source file")
        body = build_python_body(code) if self.is_python else build_javascript_body(code)
        if not re.search(r"\breturn\b", body):
            self._scope.source.report_manual_step(
                self._scope.location, "add a `return`: without one, this code fails every output"
            )
        if not self.is_python and "\n" not in body and "return return " in body:
            body = body.replace("return return ", "return ")
            self._scope.source.report_difference(
                self._scope.location, "one line with `return` runs here; in promptfoo it fails"
            )
        self._report_unsupported_context(body)
        return self._define_function("assertion", body)

    def _render_transform(self, transform: str) -> str:
        if is_file_reference(transform):
            return self._render_file_call(transform, "get_transform")
        self._report_unsupported_context(transform)
        if self.is_python:
            return self._define_function("transform", f"return {transforms.to_python_expression(transform)}")
        return self._define_function("transform", transform if "\n" in transform else f"return {transform}")

    def _define_function(self, role: str, body: str) -> str:
        name = f"{role}_{len(self._functions) + 1}"
        if self.is_python:
            self._functions.append(f"def {name}(output, context):\n{textwrap.indent(body.rstrip(), '    ')}")
        else:
            # Indentation would change a multiline string literal.
            body = body if "`" in body or "\\\n" in body else textwrap.indent(body, "  ")
            self._functions.append(f"function {name}(output, context, process) {{\n{body.rstrip()}\n}}")
        return name

    def _render_file_call(self, reference: str, python_default: str) -> str:
        source = self._scope.source
        script = source.resolve_script(reference)
        self.scripts.append(script.path)
        code = source.files.read_text(script.path)
        self._report_unsupported_context(code)
        if script.function not in (None, "default") and "export default" in code:
            message = "the function named is called; promptfoo cannot reach it beside a default export"
            source.report_difference(script.path, message)
        if self.is_python:
            return f"promptfoo.from_file({script.path!r}, {script.function or python_default!r})"
        return f"promptfoo.fromFile({to_javascript_literal(script.path)}, {to_javascript_literal(script.function)})"

    def _report_unsupported_context(self, code: str) -> None:
        for match in _UNSUPPORTED_CONTEXT_ACCESS.finditer(code):
            message = f"`context.{match[1] or match[2]}`, which its code reads: the check is kept, but may be weaker"
            self._scope.source.report_omission(self._scope.location, message)


def build_javascript_body(code: str) -> str:
    """Return a function body for `code`. One line is an expression after optional declarations; more need `return`."""
    code = code.rstrip()
    if "\n" in code:
        return code
    code = code.strip().rstrip(";")
    if not re.match(r"(const|let|var)\s", code):
        return f"return {code}"
    statement_ends = [match.end() for match in _QUOTED_OR_SEMICOLON.finditer(code) if match[0] == ";"]
    if not statement_ends:
        return code
    return f"{code[: statement_ends[-1]]} return {code[statement_ends[-1] :].strip()}"


def build_python_body(code: str) -> str:
    return code if "\n" in code else f"return {code}"


def is_built_in(assertion: Json) -> bool:
    """Return whether `build_built_in_body` supports `assertion`."""
    assertion_type = str(assertion.get("type")).removeprefix("not-")
    if assertion_type == "is-json":
        return not assertion.get("value")
    return assertion_type in _TEXT_CHECKS or bool(CONTAINS_TYPES.fullmatch(assertion_type))


def build_built_in_body(scope: AssertionScope, assertion: Json, *, is_python: bool) -> str:
    """Return a built-in promptfoo assertion as a function body, for when no built-in grader receives the same input."""
    assertion_type = assertion["type"].removeprefix("not-")
    if assertion_type == "is-json":
        return "return promptfoo.is_json(output)" if is_python else "return promptfoo.isJson(output)"
    raw = assertion.get("value")
    value = scope.resolve_value(raw)
    if value in (None, "", []):
        raise InvalidValueError("its `value` is empty")
    if assertion_type == "equals" and isinstance(value, dict | list):
        if is_python:
            return (
                f"return promptfoo.is_json(output) and json.loads(promptfoo.text(output)) == {to_python_literal(value)}"
            )
        expected = to_javascript_literal(value)
        comparison = f'require("node:util").isDeepStrictEqual(JSON.parse(promptfoo.text(output)), {expected})'
        return f"return promptfoo.isJson(output) && {comparison}"
    if not assertion_type.endswith(("-any", "-all")):
        value = nunjucks.to_string(value)
    elif isinstance(value, list):
        value = [nunjucks.to_string(item) for item in value]
    else:
        value = split_list(nunjucks.escape_template(nunjucks.to_string(value)), {})
    output_expression = "promptfoo.text(output)"
    if assertion_type.startswith("icontains"):
        assertion_type = assertion_type.removeprefix("i")
        output_expression += ".lower()" if is_python else ".toLowerCase()"
        value = [item.lower() for item in value] if isinstance(value, list) else value.lower()
    python_template, javascript_template = _TEXT_CHECKS[assertion_type]
    if is_python:
        imports = "import re\n" if assertion_type == "regex" else ""
        return f"{imports}return " + python_template.format(text=output_expression, value=repr(value))
    return "return " + javascript_template.format(text=output_expression, value=to_javascript_literal(value))
