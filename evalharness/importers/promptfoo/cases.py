"""Convert promptfoo tests to cases: one per combination of test, variable set and prompt."""

from collections import Counter
from contextlib import suppress

from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo.assertions import build_assertion_set, convert_assertion
from evalharness.importers.promptfoo.code_checks import list_leaf_assertions
from evalharness.importers.promptfoo.generated import CODE_DIRECTORY, to_slug
from evalharness.importers.promptfoo.prompts import PromptfooPrompt, build_request_keys, is_selected, uses_conversation
from evalharness.importers.promptfoo.source import AssertionScope, PromptfooSource, is_file_reference, to_list
from evalharness.importers.promptfoo.targets import (
    PARAM_NAMES,
    PromptfooProvider,
    build_case_params,
    is_output_parsed,
    normalize_provider,
)
from evalharness.importers.promptfoo.tests import expand_variables
from evalharness.model import Json
from evalharness.suite.cases import CaseFile
from evalharness.suite.copies import hash_source
from evalharness.suite.source import iterate_strings

CASES_PATH = "evals/promptfoo.yml"
_TEST_KEYS = {
    *("description", "name", "vars", "assert", "options", "metadata", "tags", "threshold"),
    *("prompts", "providers", "provider"),
}
_OPTION_KEYS = {
    *("prefix", "suffix", "disableVarExpansion", "disableDefaultAsserts", "transform", "postprocess"),
    *("provider", "rubricPrompt", "factuality", "runSerially", "repeat", "showThinking", *PARAM_NAMES),
}


class CaseConverter:
    """Converts tests to the cases of one suite."""

    def __init__(
        self, source: PromptfooSource, provider: PromptfooProvider, prompts: list[PromptfooPrompt], *, has_judge: bool
    ) -> None:
        self._source = source
        self._provider = provider
        self._prompts = prompts
        self._has_judge = has_judge
        self._started_conversations: set[tuple[str, str]] = set()

    def build_cases(self, tests: list[Json]) -> list[Json]:
        cases = []
        id_counts = Counter[str]()
        for number, test in enumerate(tests, 1):
            location = f"test {number}"
            if test.get("description"):
                location += f" ({test['description']})"
            for case in self._convert_test(test, location):
                case_id = case["id"]
                id_counts[case_id] += 1
                if id_counts[case_id] > 1:
                    case["id"] = f"{case_id}-{id_counts[case_id]}"
                cases.append(case)
        return cases

    def _convert_test(self, test: Json, location: str) -> list[Json]:
        if not is_selected(self._provider.names, test.get("providers")):
            return []
        try:
            self._check_test_keys(test, location)
            variable_sets = expand_variables(self._source, test)
        except InvalidValueError as error:
            self._source.report_omission(location, f"the entire test: {error}")
            return []
        cases = []
        for variables in variable_sets:
            for prompt in self._prompts:
                if not is_selected(prompt.names, test.get("prompts")):
                    continue
                try:
                    cases.append(self._build_case(test, variables, prompt, location))
                except InvalidValueError as error:
                    subject = f"its case for the prompt {prompt.label}" if len(self._prompts) > 1 else "the entire test"
                    self._source.report_omission(location, f"{subject}: {error}")
        return cases

    def _check_test_keys(self, test: Json, location: str) -> None:
        """Raise InvalidValueError if `test` cannot be converted, and report its unsupported keys."""
        options = test["options"]
        if "transformVars" in options:
            raise InvalidValueError(
                "`options.transformVars` computes its variables with code, which the import does not run"
            )
        if "providerOutput" in test:
            raise InvalidValueError("with a `providerOutput`, it calls no provider")
        if test.get("provider") and normalize_provider(test["provider"]) != self._provider.raw:
            raise InvalidValueError("it overrides `provider`, and a suite has only one target")
        unknown_options = [f"options.{key}" for key in options.keys() - _OPTION_KEYS]
        for key in sorted([*(test.keys() - _TEST_KEYS), *unknown_options]):
            self._source.report_omission(location, f"`{key}` is not supported")

    def _build_case(self, test: Json, variables: Json, prompt: PromptfooPrompt, location: str) -> Json:
        source = self._source
        options = test["options"]
        if uses_conversation(prompt):
            conversation = (prompt.label, str(test["metadata"].get("conversationId")))
            if conversation in self._started_conversations:
                raise InvalidValueError(
                    "its `_conversation` contains the outputs of previous tests, and cases are independent"
                )
            self._started_conversations.add(conversation)
        settings = {**(prompt.config or {}), **options}
        if not prompt.function:
            for key in sorted(settings.keys() - options.keys() - PARAM_NAMES):
                source.report_omission(f"prompt {prompt.label}", f"`config.{key}` is not copied")
        params = build_case_params(source, settings, self._provider.model, location)
        transforms = (self._provider.raw.get("transform"), options.get("transform") or options.get("postprocess"))
        parses_json = self._provider.parses_json or is_output_parsed(params)
        scope = AssertionScope(
            source, location, variables, options, tuple(filter(None, transforms)), parses_json, self._has_judge
        )

        name = to_slug(test.get("description") or test.get("name") or " ".join(map(str, variables.values()))) or "test"
        case: Json = {"id": f"{name}_{to_slug(prompt.label)}" if len(self._prompts) > 1 else name}
        case |= build_request_keys(scope, prompt)
        self._provider.adapt_case(source, case, location)
        if params:
            case["params"] = params
        param_settings = [value for name, value in settings.items() if name in PARAM_NAMES]
        inputs = [test["vars"], param_settings, self._provider.raw.get("config")]
        copied_paths = _list_copied_paths(source, case, prompt, inputs)
        if copied_paths:
            case["copied_from"] = {path: hash_source(source.files, path) for path in copied_paths}
        assertions = build_assertion_set(source, test)
        graders = convert_assertion(scope, assertions)
        types = {leaf.get("type") for leaf in list_leaf_assertions(assertions)}
        format_keys = {"format": "fenced_json"} if "contains-json" in types and "is-json" not in types else {}
        extra_keys = {**format_keys, **_build_labels(test)}
        graders = _filter_valid_graders(scope, {**case, **extra_keys}, graders)
        if not graders:
            raise InvalidValueError("none of its assertions could be converted, and a case must be able to fail")
        return {**case, **(graders[0] if len(graders) == 1 else {"graders": graders}), **extra_keys}


def _list_copied_paths(source: PromptfooSource, case: Json, prompt: PromptfooPrompt, inputs: Json) -> list[str]:
    """Return the files whose content the request of `case` copies: its prompt's, and those that `inputs` references."""
    paths = set()
    if prompt.path and prompt.path not in (case.get("prompt_file"), case.get("messages_file")):
        paths.add(prompt.path)
    for reference in filter(is_file_reference, iterate_strings(inputs)):
        with suppress(InvalidValueError):  # a reference that does not resolve was not copied
            paths.update(source.resolve_paths(reference))
    return sorted(paths)


def _build_labels(test: Json) -> Json:
    """Return a case's `tags` and `why`, from the metadata and description of `test`."""
    labels: Json = {}
    for key, values in [*test["metadata"].items(), ("tags", test.get("tags"))]:
        for value in to_list(values):
            tag = str(value) if key == "tags" else f"{key}={value}"
            labels.setdefault("tags", []).append(tag)
    if test.get("description"):
        labels["why"] = test["description"]
    return labels


def _filter_valid_graders(scope: AssertionScope, case: Json, graders: list[Json]) -> list[Json]:
    """Return the `graders` with which `case` loads, and report the others as omitted."""
    if not _validate_case(scope.source, case, graders):
        return graders
    for problem in _validate_case(scope.source, case, []):
        raise InvalidValueError(problem)
    valid_graders = []
    for grader in graders:
        problems = _validate_case(scope.source, case, [grader])
        for problem in problems:
            scope.source.report_omission(scope.location, f"an assertion, as the grader `{grader['grader']}`: {problem}")
        if not problems:
            valid_graders.append(grader)
    return valid_graders


def _validate_case(source: PromptfooSource, case: Json, graders: list[Json]) -> list[str]:
    """Return the load errors of `case` with `graders`.

    Generated files are not written yet, so their graders are skipped; if none remains, an always valid one is used.
    """
    loadable_graders = [grader for grader in graders if not str(grader.get("expect")).startswith(CODE_DIRECTORY)]
    case_file = CaseFile(CASES_PATH, source.files)
    case_file.add_entry({**case, "graders": loadable_graders or [{"grader": "xml"}]}, {}, 1)
    return [problem.cause for problem in case_file.problems]
