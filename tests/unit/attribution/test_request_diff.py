"""The displayed difference between an application's recorded calls on base and on head."""

from uuid import uuid4

from evalharness.attribution.display import format_diff
from evalharness.attribution.request_diff import _diff_calls
from evalharness.model import Output, Step
from evalharness.secrets.redaction import Redactor


def build_step(system, *messages):
    return Step({"model": "m", "messages": [{"role": "system", "content": system}, *messages]}, Output(""))


def build_attempt(rule, tool_names, *, has_guardrail=False):
    steps = [build_step("Classify whether this input is safe.")] if has_guardrail else []
    messages = [{"role": "user", "content": "Where is my order?"}]
    system = f"Session {uuid4().hex}. You are the support agent of a shop. {rule}"
    for name in (*tool_names, None):
        steps.append(build_step(system, *messages))
        call = {"id": uuid4().hex, "function": {"name": name, "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"result of {name}"})
    return steps


def test_calls_are_aligned_by_content_and_random_ids_are_omitted():
    base_attempts = [build_attempt("Check first.", ["look_up", "refund"], has_guardrail=True) for _ in range(2)]
    edits = list(_diff_calls(base_attempts, build_attempt("Act first.", ["refund"]), Redactor()))
    changes = {(edit.part, *(change.text for change in edit.list_changes())) for edit in edits}
    assert changes == {("system prompt", "Check", "Act")}


def test_a_changed_tool_result_is_displayed_after_equal_turns():
    base, head = (build_attempt("", ["look_up"]) for _ in range(2))
    head[1].request["messages"][-1]["content"] = "result of nothing"
    edits = list(_diff_calls([base, build_attempt("", ["look_up"])], head, Redactor()))
    assert format_diff(edits) == "@@ tool message @@\n- result of look_up\n+ result of nothing"
