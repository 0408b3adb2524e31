"""A restricted Jinja environment: a template can neither exhaust memory nor print a Python object."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, CodeType

from jinja2 import BaseLoader, StrictUndefined, TemplateNotFound, TemplateSyntaxError, Undefined, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.strict_json import format_value, is_number
from evalharness.time_limit import limit_time

MAX_OUTPUT_LENGTH = 10_000_000
TIMEOUT_SECONDS = 2.0
OUTPUT_TOO_LONG_MESSAGE = f"its output is over {MAX_OUTPUT_LENGTH // 1_000_000} MB"

# Filters that convert any input to a string.
_STRING_FILTERS = frozenset(
    "capitalize center e escape format indent lower pprint replace safe string "  # noqa: SIM905
    "striptags title trim upper".split()
)
_INTERNAL_CLASS_NAME = re.compile(r"'evalharness[\w.]+ object'")


def require_data(value: Json) -> Json:
    """Return `value`, or raise ValueError if it would be printed as a Python object's repr."""
    if value is None or isinstance(value, str | int | float | list | dict | tuple):
        return value
    if isinstance(value, Undefined):
        return str(value)  # raises, except for an inline `if` with no `else`
    if hasattr(value, "__iter__"):
        raise ValueError("it prints a sequence that is not a list; add `| list` or `| join`")
    raise ValueError("it prints a function or an object, not data; is a variable missing?")


def _finalize_value(value: Json) -> Json:
    if isinstance(value, str | Undefined):
        return value
    if hasattr(value, "typed"):  # a number or a cell that retains its source spelling
        return str(value)
    if value is None or isinstance(value, bool | list | dict):
        return format_value(value)
    return require_data(value)


class _DataOnlyTransformer(NodeTransformer):
    """Resolves `order.items` to the key and `order.items()` to the method, and checks string conversions."""

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        owner = self.visit(node.node)
        return nodes.Getitem(owner, nodes.Const(node.attr), node.ctx, lineno=node.lineno)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        callee = node.node
        self.generic_visit(node)
        if isinstance(callee, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            callee.node = node.node.node
            node.node = callee
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        node.nodes = [self._wrap_in_data_check(self.visit(part)) for part in node.nodes]
        return node

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        if node.name in _STRING_FILTERS and isinstance(node.node, nodes.Expr):
            node.node = self._wrap_in_data_check(node.node)
        return node

    def _wrap_in_data_check(self, node: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, "require_data", [], [], None, None, lineno=node.lineno)


class RestrictedEnvironment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, undefined: type[Undefined] = StrictUndefined, loader: BaseLoader | None = None) -> None:
        super().__init__(
            undefined=undefined,
            loader=loader,
            keep_trailing_newline=True,
            finalize=_finalize_value,
            extensions=["jinja2.ext.loopcontrols"],
        )
        # Jinja's `int` and `float` filters return 0 for invalid input.
        self.filters |= {"int": int, "float": float, "require_data": require_data}
        # Rendering must be deterministic.
        del self.filters["random"]
        del self.globals["lipsum"]

    def compile_source(self, tree: nodes.Template, name: str | None = None) -> CodeType:
        tree = _DataOnlyTransformer().visit(tree)
        tree.set_environment(self)
        return self.compile(tree, name)

    def getitem(self, obj: Json, argument: Json) -> Json:
        """Return `obj[argument]`, without Jinja's fallback to a method of the same name."""
        if isinstance(obj, dict):
            return obj[argument] if argument in obj else self.undefined(obj=obj, name=argument)
        value = super().getitem(obj, argument)
        is_method = isinstance(value, BuiltinMethodType)
        return self.undefined(obj=obj, name=argument) if is_method else value

    def call_binop(self, context: Context, operator: str, left: Json, right: Json) -> Json:
        """Apply `operator` with a size limit, because one `*` or `**` can exhaust memory."""
        left_size = abs(left) if is_number(left) else len(left)
        right_size = abs(right) if is_number(right) else len(right)
        is_repetition = not (is_number(left) and is_number(right))
        if is_repetition and left_size * right_size > MAX_OUTPUT_LENGTH:
            raise ValueError(OUTPUT_TOO_LONG_MESSAGE)
        if operator == "**" and (right_size > 1000 or left_size > 1e18):
            raise ValueError(OUTPUT_TOO_LONG_MESSAGE)
        return super().call_binop(context, operator, left, right)


@contextmanager
def guard_rendering() -> Iterator[None]:
    """Limit rendering to TIMEOUT_SECONDS of CPU time, and convert any exception to InvalidValueError."""
    try:
        with limit_time(TIMEOUT_SECONDS):
            yield
    except Exception as error:  # a template can raise anything that Python can
        raise InvalidValueError(f"the template failed: {_describe_error(error)}") from None


def _describe_error(error: Exception) -> str:
    if isinstance(error, TemplateSyntaxError):
        return f"{error.message} (line {error.lineno} of {error.name or 'the text'})"
    if isinstance(error, TemplateNotFound):
        return f"there is no file `{error.name}` to include"
    if isinstance(error, RecursionError):
        return "it includes or calls itself in an infinite recursion"
    return _INTERNAL_CLASS_NAME.sub("the value", str(error)) or type(error).__name__
