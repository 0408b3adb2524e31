"""`judge`: how well the judge agrees with the team's labelled examples."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from evalharness.errors import InvalidFilesError, UsageError
from evalharness.model import Config, PassCounts, Usage
from evalharness.model.config import JudgeSettings
from evalharness.model.contracts import JudgeVerdict
from evalharness.project import build_redactor
from evalharness.project.files import get_working_tree, read_config
from evalharness.project.keys import Overrides, resolve_judge
from evalharness.project.options import Options
from evalharness.runner.endpoints import Endpoints, Limits
from evalharness.runner.judge import Judge, JudgeError
from evalharness.runner.judge.examples import judge_examples
from evalharness.runner.redaction import redact_reason
from evalharness.secrets import log
from evalharness.secrets.redaction import Redactor
from evalharness.suite.files import FileLoader
from evalharness.suite.judge_examples import JudgeExample, load_examples
from evalharness.targets.providers.base import ProviderTarget


class Disagreement(NamedTuple):
    """An example whose label and verdict differ. Its text is redacted."""

    location: str
    passes: bool  # by its label
    expect: str
    prompt: str
    output: str
    reason: str  # the judge's


@dataclass
class Agreement:
    judge: str
    # In each, `passed` counts the judge's passes.
    correct_outputs: PassCounts = PassCounts()
    incorrect_outputs: PassCounts = PassCounts()
    disagreements: list[Disagreement] = field(default_factory=list)
    no_verdict: list[tuple[str, str]] = field(default_factory=list)  # an example's location, and why
    calls: int = 0
    usage: Usage = field(default_factory=Usage)


def measure_agreement(options: Options) -> Agreement:
    """Grade the examples. `--model` and `--base-url` are the judge's here, so that another can be tried."""
    tree = get_working_tree(options)
    config = read_config(tree, options)
    if not config.judge or not config.judge.examples:
        raise UsageError(f"name the judge's `model` and its labelled `examples` under `judge` in {config.path}")
    redactor = build_redactor(config, options)
    log.set_redactor(redactor)
    try:
        examples = load_examples(FileLoader(tree, config.directory), config)
    except InvalidFilesError as error:
        raise UsageError(redactor.redact_text(str(error))) from None
    target = _resolve_judge_with_flags(config, config.judge, options.overrides)
    concurrency = options.concurrency or config.concurrency
    limits = Limits.from_settings(
        concurrency, options.timeout or config.timeout, config.deadline, len(examples), options.runtime.retry_policy
    )
    with closing(Endpoints(limits)) as endpoints:
        judge = Judge(target, endpoints, redactor)
        verdicts = judge_examples(judge, examples)
    agreement = Agreement(redactor.redact_text(str(target.model_id)), calls=judge.calls, usage=judge.usage)
    _count_verdicts(agreement, examples, verdicts, redactor)
    return agreement


def _resolve_judge_with_flags(config: Config, judge: JudgeSettings, flags: Overrides) -> ProviderTarget:
    target = replace(judge.target, model=flags.model or judge.target.model, url=flags.base_url or judge.target.url)
    return resolve_judge(replace(config, judge=replace(judge, target=target)), flags)


def _count_verdicts(
    agreement: Agreement,
    examples: Sequence[JudgeExample],
    verdicts: Sequence[JudgeVerdict | JudgeError],
    redactor: Redactor,
) -> None:
    for example, verdict in zip(examples, verdicts, strict=True):
        if isinstance(verdict, JudgeError):
            agreement.no_verdict.append((example.location, redact_reason("judge_error", str(verdict), redactor)))
            continue
        counts = PassCounts(int(verdict.passes), 1)
        if example.passes:
            agreement.correct_outputs = agreement.correct_outputs.merge(counts)
        else:
            agreement.incorrect_outputs = agreement.incorrect_outputs.merge(counts)
        if verdict.passes != example.passes:
            texts = (example.check.expect, example.messages[0]["content"], example.output, verdict.reason)
            agreement.disagreements.append(
                Disagreement(example.location, example.passes, *map(redactor.redact_content, texts))
            )
