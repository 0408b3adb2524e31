"""Typed explanations of a run. Code and tests use the code and the parameters; only reports use the message."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum

from evalharness.model.values import Json


class Severity(StrEnum):
    SUSPECT = "suspect"  # the run cannot pass, as head looks worse
    BLOCKING = "blocking"  # the run cannot pass, as something was not measured
    WARNING = "warning"  # the run measured less than it should, which its statuses show
    NOTE = "note"
    LIMIT = "limit"  # what the run cannot show
    DETAIL = "detail"  # explains the status of one case or dataset


_SUSPECT = Severity.SUSPECT
_BLOCKING = Severity.BLOCKING
_NOTE = Severity.NOTE
_LIMIT = Severity.LIMIT
_DETAIL = Severity.DETAIL


class Code(Enum):
    """Each member has its stored key, its severity and its message template. Calling it builds a Diagnostic."""

    # The run
    RUN_ABORTED = "run_aborted", _BLOCKING, "{reason}"
    CIRCUIT_OPEN = "circuit_open", Severity.WARNING, "{host}: {reason}"
    CALLS_EXHAUSTED = "calls_exhausted", _BLOCKING, "`max-calls` ran out at {limit}; raise it to test every suspect"
    HEAD_LOSES_ATTEMPTS = (
        "head_loses_attempts",
        _SUSPECT,
        "in {pair_count} pairs, head lost {head_count} attempts and base {base_count}, so head's graded outputs "
        "may be only its good ones: {error}",
    )
    REGRESSION_PERSISTS = (
        "regression_persists",
        Severity.WARNING,
        "a previous check of this change confirmed a regression, and this one measured too little to clear it",
    )
    SHARD_MISSING = "shard_missing", _BLOCKING, "no report came from shard {shards}"
    MIN_DETECTABLE_DECREASE = (
        "min_detectable_decrease",
        _LIMIT,
        "Minimum detectable decrease in one case's pass rate: {points} percentage points.",
    )
    NO_REQUEST_CHANGED = (
        "no_request_changed",
        _LIMIT,
        "This change alters no request, so it cannot have caused a decrease in any case.",
    )
    NO_CALL_RECORDED = (
        "no_call_recorded",
        _NOTE,
        "No model call of the application was seen, so there are no prompts, tokens or cost to show, "
        "and a provider's outage would look like the application's fault.",
    )
    OTHER_HOSTS_CALLED = (
        "other_hosts_called",
        _NOTE,
        "Besides its model calls, the application sent requests to {hosts}. "
        "To answer them without sending them, add `stubs` to the target.",
    )
    LOOPBACK_IN_CONTAINER = (
        "loopback_in_container",
        _NOTE,
        "Inside a Docker action, `localhost` is the action's own container. Run the server under `services:` and "
        "use its name, or use `evalharness action` in a `run:` step.",
    )

    # Base and head
    WORKFLOW_UNRESOLVED = "workflow_unresolved", _BLOCKING, "{reason}"
    SETTING_OVERRIDDEN = (
        "setting_overridden",
        _BLOCKING,
        "The change to `{key}` in the config was not tested: a flag, input or variable overrides it.",
    )
    MODEL_ON_BOTH_VARIANTS = (
        "model_on_both_variants",
        Severity.WARNING,
        "`{model}` replaces the configured model in base and head alike, so the two were not compared. "
        "To compare them, use `check --head-model {model}`.",
    )
    PROMPT_MODEL_UNTESTED = (
        "prompt_model_untested",
        _BLOCKING,
        "The change of a prompt file's model to `{prompt_model}` was not tested: both variants called `{model}`. "
        "Change the target's `model` with it.",
    )
    BASE_NEVER_PASSES = (
        "base_never_passes",
        _BLOCKING,
        "no case passes on base either, so its copy of the application may lack something",
    )
    SERVED_FROM_CACHE = (
        "served_from_cache",
        _BLOCKING,
        "The application calls its model for a new input but not for the cases, so their outputs come from a cache. "
        "Turn the cache off for this suite. If the cases need no model, add `record: false` to the target.",
    )
    ENVIRONMENT_SHARED = (
        "environment_shared",
        _BLOCKING,
        "`setup` installs with `{option}`, so base and head share one environment although their packages differ. "
        "Remove that option, and each variant gets its own.",
    )
    IGNORED_FILE_READ = (
        "ignored_file_read",
        _BLOCKING,
        "The application reads `{path}`, which git ignores, so base has no version of its own. If it is built from "
        "your code, add `setup: [COMMAND, THAT, BUILDS, IT]` to the target. If not, add `shared: [{entries}]`.",
    )
    IGNORED_SUITE_FILE = (
        "ignored_suite_file",
        _BLOCKING,
        "`{case_id}` fails, and the suite reads `{path}`, which git ignores, so a change to it cannot be tested. "
        "Commit that file, or add `known_failure: REASON` to the case.",
    )
    DEPENDENCIES_NOT_INSTALLED = (
        "dependencies_not_installed",
        _BLOCKING,
        "`{path}` differs between base and head, and {variant}'s dependencies could not be installed ({reason}). "
        "Fix that file, or add `setup: [COMMAND, THAT, INSTALLS, THEM]` to the target.",
    )
    UNLISTED_FILE_READ = (
        "unlisted_file_read",
        _BLOCKING,
        "The application reads `{path}`, which this change edits, but cases were skipped because `paths` omits it. "
        "Add it to the target's `paths`.",
    )
    KNOWN_FAILURE_REMOVED = (
        "known_failure_removed",
        _SUSPECT,
        "`{case_id}` still fails, and this change removes its `known_failure`",
    )
    KEY_WITHHELD = (
        "key_withheld",
        _NOTE,
        "No key was sent to {host}, as base does not send this one there. "
        "Name that host's own key variable in `{setting}`.",
    )
    UNLISTED_IMPORT = (
        "unlisted_import",
        _NOTE,
        "The change edits a file that the application reads and `paths` omits, so it was tested.",
    )
    IGNORED_FILE_SHARED = "ignored_file_shared", _NOTE, "Git ignores `{path}`, so it is the same in both variants."
    BASE_CANNOT_RUN = "base_cannot_run", _NOTE, "Base cannot run: {reason}"
    BASE_INVALID = "base_invalid", _NOTE, "Base does not load completely, so some cases have no base: {problem}"
    BASE_EMPTY = "base_empty", _NOTE, "Base has no cases at this path, so all are new and nothing could be compared."

    # Must-pass cases
    HEAD_CALL_FAILS = "head_call_fails", _DETAIL, "the call fails on head but not on base: {error}"
    BASE_UNMEASURED = "base_unmeasured", _DETAIL, "base could not be measured: {error}"
    CALLS_DISCARDED = "calls_discarded", _DETAIL, "too many of its calls were discarded"
    CACHED_OUTPUTS = (
        "cached_outputs",
        _DETAIL,
        "a cache replays its outputs, and copies confirm nothing; turn the cache off for this suite",
    )
    STILL_BELOW_BASE = (
        "still_below_base",
        _DETAIL,
        "a previous run confirmed its decrease, and it is still below base",
    )
    DECREASE_UNCONFIRMED = "decrease_unconfirmed", _DETAIL, "head is clearly below base, but that is not confirmed"
    KNOWN_FAILURE = "known_failure", _DETAIL, "{reason}"
    KNOWN_FAILURE_PASSES = (
        "known_failure_passes",
        _DETAIL,
        "it passes again, so its `known_failure` can be removed ({reason})",
    )
    SUITE_UNRESOLVED = (
        "suite_unresolved",
        _BLOCKING,
        "the suite exceeds the screening threshold, but too few attempts completed confirmation",
    )
    MANY_FIXED_AND_BROKEN = (
        "many_fixed_and_broken",
        _NOTE,
        "These cases behave like a dataset: this change fixes {fixed_count} and breaks {broken_count}. If they are a "
        "sample of your traffic, add `dataset: NAME` to them or their `defaults` in `{file}` to test them together.",
    )
    MANY_FAIL_ON_BASE = (
        "many_fail_on_base",
        _NOTE,
        "These cases behave like a dataset: {failing_count} of {case_count} fail on base. If they are a "
        "sample of your traffic, add `dataset: NAME` to them or their `defaults` in `{file}` to test them together.",
    )

    # Datasets
    ROWS_UNMEASURED = "rows_unmeasured", _DETAIL, "{count:,} of {row_count:,} rows could not be measured: {error}"
    GROUP_UNMEASURED = "group_unmeasured", _DETAIL, "{count} of the {row_count} rows of `{group}` could not be measured"
    CONFIRMATION_INCOMPLETE = (
        "confirmation_incomplete",
        _DETAIL,
        "it exceeds the screening threshold, but only {count} of {row_count} rows completed confirmation",
    )
    INTERVAL_BELOW_ZERO = (
        "interval_below_zero",
        _DETAIL,
        "the 95% interval of the difference in {metric} is below zero ({low:+.1f} to {high:+.1f} points), "
        "but the decrease is not confirmed",
    )
    SCORE_DECREASED = "score_decreased", _DETAIL, "its mean score fell from {base:.2f} to {head:.2f}"
    DECREASE_EXCLUDED = "decrease_excluded", _DETAIL, "no decrease above {points:g} points{scope}"
    TOO_FEW_ROWS = "too_few_rows", _DETAIL, "too few rows were compared to rule out even a large decrease"
    DATASET_COLLAPSED = (
        "dataset_collapsed",
        _DETAIL,
        "{count} of {row_count} rows broke, which is too few rows to rule out chance",
    )
    GROUP_COLLAPSED = (
        "group_collapsed",
        _DETAIL,
        "{count} of the {row_count} rows of `{group}` broke, which is too few rows to rule out chance",
    )
    EDITED_CONTRACTS_FAIL = (
        "edited_contracts_fail",
        _DETAIL,
        "{count} rows passed on base, and fail with their edited contract",
    )
    NEW_ROWS_FAIL = "new_rows_fail", _DETAIL, "none of its new rows passes"
    ROWS_WITHOUT_REFERENCE = (
        "rows_without_reference",
        _DETAIL,
        "some rows fail, and there is neither a base nor a baseline to compare them with",
    )
    ROWS_NOT_COMPARABLE = (
        "rows_not_comparable",
        _DETAIL,
        "{count:,} new rows fail and cannot run on base, whose request differs; "
        "add the rows and edit the request in separate changes",
    )
    PARTIAL_DATASET = (
        "partial_dataset",
        _DETAIL,
        "these are one shard's rows; the dataset is tested when the shards are merged",
    )

    # Budgets
    BUDGET_UNMEASURED = (
        "budget_unmeasured",
        _BLOCKING,
        "the budget for `{name}` could not be checked, as not every call of base and head had its usage or price",
    )
    BUDGET_NEEDS_PRICES = (
        "budget_needs_prices",
        _BLOCKING,
        "the budget for `cost` could not be checked, as base and head call different models and `prices` is one "
        "list for all; key it by model",
    )
    BUDGET_SUSPECT = (
        "budget_suspect",
        _SUSPECT,
        "head's {name} was {ratio:.2f} times base's, over its budget, but that is not confirmed",
    )
    BUDGET_UNCONFIRMED = (
        "budget_unconfirmed",
        _NOTE,
        "Head's {name} was {ratio:.2f} times base's, over its budget, but that may be chance.",
    )

    # The judge
    JUDGE_VERDICT_REPEATS = (
        "judge_verdict_repeats",
        _DETAIL,
        "the judge fails the new output and passed the old one, but the outputs repeat, "
        "and so would its errors; a person should read both outputs",
    )
    JUDGE_ERRORS_EXPLAIN = (
        "judge_errors_explain",
        _DETAIL,
        "the judge passed nearly every row on base, and fails no more on head than its errors could explain; "
        "a person should read the broken rows",
    )
    JUDGES_DIFFER = "judges_differ", _DETAIL, "the two runs had different judges; a person should read both outputs"
    JUDGED_CASES_DECREASED = (
        "judged_cases_decreased",
        _NOTE,
        "The decrease is in the judged cases, tested together: more broke than a judge's errors explain.",
    )
    JUDGE_PREFERS_BASE = (
        "judge_prefers_base",
        _DETAIL,
        "the judge fails the new output, and prefers the old one in both orders; a person should read both outputs",
    )
    JUDGE_FINDS_NO_WORSE = (
        "judge_finds_no_worse",
        _DETAIL,
        "the judge fails the new output and passed the old one, but does not prefer the old one in a direct comparison",
    )
    JUDGE_DRIFTED = (
        "judge_drifted",
        _BLOCKING,
        "the judge has drifted on its labelled examples since {since}, so its verdicts say nothing about the "
        "model; see `evalharness judge`, then change the judge or `accept` a judged case",
    )
    JUDGE_UNTESTED = "judge_untested", _BLOCKING, "the judge could not be tested on its labelled examples: {reason}"
    JUDGE_CHANGED = "judge_changed", _NOTE, "The judge was changed, so the judged cases get new baselines."
    JUDGE_AGREEMENT = (
        "judge_agreement",
        _NOTE,
        "The judge agrees with {count} of {example_count} labelled examples ({rate:.0%}); "
        "its baseline is {baseline_rate:.0%}.",
    )
    JUDGE_BASELINE_CREATED = (
        "judge_baseline_created",
        _NOTE,
        "The judge's baseline is {rate:.0%} agreement with {example_count} labelled examples.",
    )
    JUDGE_BASELINE_INCOMPLETE = (
        "judge_baseline_incomplete",
        _NOTE,
        "{count} of the judge's examples got too few verdicts for a baseline.",
    )
    JUDGE_HAS_NO_EXAMPLES = (
        "judge_has_no_examples",
        _NOTE,
        "The judge has no `examples`, so its own drift cannot be distinguished from the model's.",
    )

    # Baselines
    BELOW_BASELINE = "below_baseline", _DETAIL, "{reason} (its baseline of {date} is {passed}/{valid}, on {model_id})"
    KNOWN_DRIFT = (
        "known_drift",
        _DETAIL,
        "{reason} (known to the nightly lane; its baseline is {passed}/{valid}, on {model_id})",
    )
    KNOWN_DATASET_DRIFT = "known_dataset_drift", _DETAIL, "known to the nightly lane"
    BASELINE_LOST = (
        "baseline_lost",
        _DETAIL,
        "its baseline was lost while it had drifted, so it stays `drift` until `accept` creates a new one",
    )
    NEW_ROWS_BELOW_BASELINE = (
        "new_rows_below_baseline",
        _DETAIL,
        "its new or edited rows are below its baseline, so its drift persists; `accept` creates their baselines",
    )
    BASELINE_CACHED = (
        "baseline_cached",
        _DETAIL,
        "a cache replays its outputs, so no baseline can be created; turn the cache off",
    )
    BASELINE_READ_ONLY = (
        "baseline_read_only",
        _BLOCKING,
        "some cases have no baseline yet, and only the default branch may create one",
    )
    BASELINE_CALLS_EXHAUSTED = (
        "baseline_calls_exhausted",
        _BLOCKING,
        "`max-calls` ran out; a baseline takes {attempt_count} calls, and the next run continues",
    )
    BASELINES_INCOMPLETE = (
        "baselines_incomplete",
        _BLOCKING,
        "{count} of {case_count} cases got a baseline, and the next run continues",
    )
    BASELINE_NOT_SAVED = "baseline_not_saved", _BLOCKING, "{reason}"
    BASELINE_UNREADABLE = (
        "baseline_unreadable",
        _NOTE,
        "The baselines could not be read, so this run did without them: {reason}",
    )
    MODEL_CHANGED = "model_changed", _NOTE, "The baselines were created on {baseline_model}; this run called {model}."
    SERVED_MODEL_CHANGED = (
        "served_model_changed",
        _NOTE,
        "The served model or fingerprint changed: `{baseline_models}` in the baselines, `{models}` now.",
    )

    # Stored runs
    NO_COMMON_CASE = "no_common_case", _BLOCKING, "the two runs have no measured case in common"
    TOO_FEW_REPEATS = (
        "too_few_repeats",
        _BLOCKING,
        "the repeats are too few to show even a total failure; record 5 or more in each run",
    )
    STORED_RUN_LIMIT = (
        "stored_run_limit",
        _LIMIT,
        "Stored runs show only decreases whose two intervals do not overlap. `check` can confirm smaller ones.",
    )
    CONTRACT_EDITED = "contract_edited", _DETAIL, "{reason} (its contract was edited between the two runs)"
    OUTPUTS_NOT_STORED = (
        "outputs_not_stored",
        _DETAIL,
        "{count} of {output_count} stored outputs are redacted or only hashes, and cannot be graded",
    )
    CASES_NOT_IN_SUITE = "cases_not_in_suite", _NOTE, "Cases of that run that are no longer in the suite: {count:,}."
    JUDGED_CASES_SKIPPED = (
        "judged_cases_skipped",
        _NOTE,
        "Judged cases skipped, as `regrade` makes no calls: {count:,}.",
    )

    # Text that a version without diagnostics stored
    STORED_SUSPECT = "stored_suspect", _SUSPECT, "{text}"
    STORED_BLOCKING = "stored_blocking", _BLOCKING, "{text}"
    STORED_WARNING = "stored_warning", Severity.WARNING, "{text}"
    STORED_NOTE = "stored_note", _NOTE, "{text}"
    STORED_LIMIT = "stored_limit", _LIMIT, "{text}"
    STORED_DETAIL = "stored_detail", _DETAIL, "{text}"

    def __init__(self, key: str, severity: Severity, template: str) -> None:
        self.key = key
        self.severity = severity
        self.template = template

    def __call__(self, **parameters: Json) -> "Diagnostic":
        return Diagnostic(self, parameters)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    code: Code
    parameters: Mapping[str, Json] = field(default_factory=dict)

    @property
    def message(self) -> str:
        return self.code.template.format_map(self.parameters)

    def redact(self, redact_text: Callable[[str], str]) -> "Diagnostic":
        items = self.parameters.items()
        return self.code(**{name: redact_text(value) if isinstance(value, str) else value for name, value in items})

    def __hash__(self) -> int:
        return hash((self.code, self.message))
