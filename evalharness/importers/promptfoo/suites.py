"""Convert a config to suites: one per provider, and one more per prompt function."""

from dataclasses import dataclass

from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo.adapters import wrap_prompt_function
from evalharness.importers.promptfoo.cases import CASES_PATH, CaseConverter
from evalharness.importers.promptfoo.generated import to_slug
from evalharness.importers.promptfoo.prompts import PromptfooPrompt, is_selected, read_prompts
from evalharness.importers.promptfoo.providers import add_judge_base_url, read_judge, read_providers
from evalharness.importers.promptfoo.source import PromptfooSource
from evalharness.importers.promptfoo.targets import PromptfooProvider
from evalharness.importers.promptfoo.tests import read_tests
from evalharness.locations import CONFIG_NAMES
from evalharness.model import Json

_CONVERTED_KEYS = {"prompts", "providers", "targets", "tests", "defaultTest", "scenarios", "assertionTemplates"}
_IGNORED_KEYS = {
    *("$schema", "description", "tags", "metadata", "outputPath", "sharing", "writeLatestResults"),
    *("derivedMetrics", "maxConcurrency", "evaluateOptions", "commandLineOptions"),
}
_RUN_OPTIONS = {
    *("maxConcurrency", "repeat", "delay", "cache", "showProgressBar", "progressBar", "timeoutMs", "maxEvalTimeMs"),
    *("output", "share", "table", "tableCellMaxLength", "verbose", "watch", "write", "grader"),
}


@dataclass(frozen=True)
class ImportedSuite:
    config_path: str
    config: Json
    cases: list[Json]

    @property
    def cases_path(self) -> str:
        return str(self.config["cases"][0])


def convert_suites(source: PromptfooSource) -> list[ImportedSuite]:
    _report_unsupported_keys(source)
    providers = read_providers(source)
    prompts = read_prompts(source)
    tests = read_tests(source)
    judge = read_judge(source, tests, providers)
    _report_unmatched_tests(source, tests, providers, prompts)
    suites: list[ImportedSuite] = []
    for name, provider, provider_prompts in _pair_providers_with_prompts(source, providers, prompts):
        cases = CaseConverter(source, provider, provider_prompts, has_judge=judge is not None).build_cases(tests)
        if not cases:
            continue
        config_path, cases_path = _choose_paths(name, cases, suites)
        config: Json = {"cases": [cases_path], "target": provider.target}
        if judge and any(_has_judge_grader(case) for case in cases):
            config["judge"] = add_judge_base_url(judge, provider.target)
        concurrency = _resolve_concurrency(source, provider)
        if concurrency:
            config["concurrency"] = concurrency
        suites.append(ImportedSuite(config_path, config, cases))
    if len(suites) > 1:
        source.report_manual_step(
            "providers", "each provider is a suite: choose one with `--config`, or the action's `config`"
        )
    return suites


def _report_unsupported_keys(source: PromptfooSource) -> None:
    for key in source.config:
        if key not in _CONVERTED_KEYS | _IGNORED_KEYS and not key.startswith(("x-", "_")):
            source.report_omission("the config", f"`{key}` is not supported")
    for section in ("evaluateOptions", "commandLineOptions"):
        for key in sorted((source.config.get(section) or {}).keys() - _RUN_OPTIONS):
            source.report_omission("the config", f"`{section}.{key}` is not supported")


def _report_unmatched_tests(
    source: PromptfooSource, tests: list[Json], providers: list[PromptfooProvider], prompts: list[PromptfooPrompt]
) -> None:
    for number, test in enumerate(tests, 1):
        has_match = False
        for provider in providers:
            if is_selected(provider.names, test.get("providers")):
                provider_prompts = [
                    prompt for prompt in prompts if is_selected(prompt.names, provider.raw.get("prompts"))
                ]
                has_match |= any(is_selected(prompt.names, test.get("prompts")) for prompt in provider_prompts)
        if not has_match:
            source.report_omission(
                f"test {number}", "the entire test: none of its prompts and providers could be converted"
            )


def _pair_providers_with_prompts(
    source: PromptfooSource, providers: list[PromptfooProvider], prompts: list[PromptfooPrompt]
) -> list[tuple[str, PromptfooProvider, list[PromptfooPrompt]]]:
    """Return the name, provider and prompts of each suite."""
    pairs = []
    for provider in providers:
        name = str(provider.raw.get("label") or provider.target.get("model") or provider.raw.get("id"))
        selected_prompts = [
            candidate for candidate in prompts if is_selected(candidate.names, provider.raw.get("prompts"))
        ]
        pairs.append((name, provider, [candidate for candidate in selected_prompts if not candidate.function]))
        for prompt in selected_prompts:
            if not prompt.function:
                continue
            try:
                pairs.append((f"{name} {prompt.label}", wrap_prompt_function(source, provider, prompt), [prompt]))
            except InvalidValueError as error:
                source.report_omission(f"prompt {prompt.label}", str(error))
    return pairs


def _choose_paths(name: str, cases: list[Json], previous_suites: list[ImportedSuite]) -> tuple[str, str]:
    """Return the paths of a suite's config and case file. Suites with identical `cases` share a case file."""
    if not previous_suites:
        return CONFIG_NAMES[0], CASES_PATH
    name = to_slug(name)
    if any(suite.config_path == f"evalharness.{name}.yml" for suite in previous_suites):
        name += f"-{len(previous_suites) + 1}"
    shared_paths = [suite.cases_path for suite in previous_suites if suite.cases == cases]
    return f"evalharness.{name}.yml", shared_paths[0] if shared_paths else f"evals/promptfoo.{name}.yml"


def _has_judge_grader(case: Json) -> bool:
    return any(grader["grader"] == "judge" for grader in case.get("graders", [case]))


def _resolve_concurrency(source: PromptfooSource, provider: PromptfooProvider) -> int | None:
    """Return the suite's concurrency. Code that promptfoo runs on one thread may not be thread-safe, so it keeps 1."""
    if provider.concurrency == 1:
        return 1
    config = source.config
    for section in (config.get("commandLineOptions"), config.get("evaluateOptions"), config):
        if section and isinstance(section.get("maxConcurrency"), int):
            return max(1, int(section["maxConcurrency"]))
    return provider.concurrency
