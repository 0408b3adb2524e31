"""Every constant of the gate, with its unit and its reason. `make calibrate` measures their effect."""

from typing import NamedTuple


class AlphaPolicy(NamedTuple):
    """Fractions of alpha. Only these bear on the false positive bound."""

    budgets: float = 0.2  # of the run's, if it has budgets
    judged_cases: float = 0.8  # of the must-pass cases', times the fraction of them that is judged
    single_cases: float = 0.7  # of the must-pass cases'; the suite-wide test has the rest
    # One lucky baseline is retested every night, so tests against baselines leave part of their alpha unused.
    baseline_suite: float = 0.1  # of the must-pass cases'
    baseline_dataset: float = 0.2  # of a dataset's
    # Of a dataset's
    interim_stages: float = 0.2  # divided among the samples before the last
    screening_stage: float = 0.05
    confirmation_stage: float = 0.75
    scores: float = 0.5  # of a stage's, if graders give fractional scores; pass rates have the rest
    groups: float = 0.3  # of the pass rates', divided among the groups; the whole dataset has the rest


class SequentialPolicy(NamedTuple):
    """The e-value test of one must-pass case. The odds of a decrease stop a test, never confirm."""

    max_screening_repeats: int = 11  # beyond this, `max_pairs` limits detection
    max_pairs: int = 60
    max_extended_pairs: int = 180  # among thousands of flaky cases, one looks clearly lower by chance
    extra_invalid_pairs: int = 6  # a test stalls when its invalid pairs exceed its valid ones by this
    second_batch_pairs: int = 3  # the first batch is one pair, which clears many flaky cases
    max_decisive_batch_pairs: int = 10  # a likely decrease gets enough pairs at once to confirm it, up to this
    likely_odds: float = 30.0
    max_weight: float = 100.0  # odds; keeps one suspect from taking the others' alpha
    # Futility thresholds. With a single one, detection of a flaky case's failure falls from 100% to 91%.
    futility_odds: float = 0.6  # after `usual_repeats` screening attempts
    usual_repeats: int = 3
    futility_odds_per_pair: float = 0.15
    futility_odds_per_base_failure: float = 2.0  # a decrease in a flaky case takes many pairs to confirm
    futility_odds_without_pass: float = 0.3
    futility_odds_if_confirmed: float = 0.001  # a previous run confirmed it
    # An increase fails no check, so it uses no alpha.
    increase_rate: float = 0.25  # it is tested if base passes, and head fails, at most this fraction of attempts
    min_increase_attempts: int = 4
    max_increase_pairs: int = 8

    @property
    def max_total_pairs(self) -> int:
        return 2 * self.max_extended_pairs + self.extra_invalid_pairs


class SuitePolicy(NamedTuple):
    """The e-value test for a small decrease in many cases."""

    screening_e_value: float = 2.0
    futility_e_value: float = 0.8
    futility_odds: float = 0.1
    e_value_without_worst_case: float = 10.0  # one case alone is for its own test, where `min-effect` applies
    first_batch_pairs: int = 16  # later batches are twice as large
    max_pairs: int = 600
    max_pairs_per_case: int = 20


class CallPolicy(NamedTuple):
    """Limits on the calls for must-pass cases."""

    per_case: int = 20  # the default limit is the screening stage, this for each case, and `per_run`
    per_run: int = 1440
    after_regression: int = 240  # the verdict is known, so further calls only name more cases
    concurrent_suspects: int = 32
    cases_per_concurrent_suspect: int = 16  # a large suite tests more at once


class DatasetPolicy(NamedTuple):
    screening_p: float = 0.2  # a larger p-value clears a dataset, and is needed to clear a confirmed decrease
    confirmation_attempts: int = 3  # pairs, or attempts against a baseline, for each row
    min_tested_group_rows: int = 9  # fewer rows could confirm nothing, and would only take alpha from other groups
    max_unmeasured: float = 0.1  # fraction of rows
    large_change: float = 0.5  # in pass rate: a row is fixed or broken, a dataset or group has collapsed
    min_collapsed_rows: int = 2
    min_collapsed_group_rows: int = 4
    min_failing_new_rows: int = 10  # a few hard rows may be added, but this many that all fail are a mistake
    variation_probe_rows: int = 12  # if none of these varies in a second pair, no row is repeated
    difference_steps: int = 12  # the test is on integers; this is exact for the mean of up to four pairs


class StoppingPolicy(NamedTuple):
    """Ending a dataset's test with a pass. These bear on calls and on detection, never on false positives."""

    first_sample_rows: int = 100
    growth_factor: float = 1.4
    max_interim_fraction: float = 0.9  # of the rows; a larger sample would save too few calls
    standard_errors: float = 2.4  # all samples together exclude a decrease of exactly the margin in 6% of runs
    group_margin: float = 0.25
    max_stored_days: int = 7
    validation_fraction: float = 0.1  # of the rows, run on base to check its stored results
    min_validation_rows: int = 5
    max_validation_rows: int = 30
    validation_p: float = 0.05  # in each direction
    live_screening_p: float = 0.1  # a decrease against stored results with this p-value is retested in live pairs
    typical_differing_rows: float = 0.2  # the fraction that a rewording fixes or breaks, for `--dry-run`


class LossPolicy(NamedTuple):
    """The test that head loses no more attempts than base. It fails no check, so it uses no alpha."""

    excess_p: float = 0.025
    min_unpaired_losses: int = 2
    batch_pairs: int = 20
    max_batches: int = 3


class BaselinePolicy(NamedTuple):
    case_attempts: int = 20  # in a new baseline
    row_attempts: int = 3
    case_confirmation_attempts: int = 30
    suite_confirmation_attempts: int = 10  # for each case
    min_valid: float = 0.75  # fraction of the requested attempts
    case_screening_p: float = 0.25
    dataset_screening_p: float = 0.1
    suite_screening_p: float = 0.023  # two standard deviations
    large_change: float = 0.4  # in pass rate; less than any decrease that confirmation could establish
    min_detectable_points: int = 70  # the limit that `case_attempts` sets


class JudgePolicy(NamedTuple):
    error_rate: float = 0.2  # of correct outputs that a good judge fails; GPT-4 fails 17% in `make calibrate`
    curated_accuracy: float = 0.95  # a base this accurate may hold only rows that the judge passed
    # The judge's own drift, on its labelled examples
    baseline_verdicts: int = 5  # for each example
    confirmation_verdicts: int = 10
    flipped_change: float = 0.9  # in an example's pass rate; a coin does this in under one run in 2,000
    min_flipped_examples: float = 0.05  # fraction; fewer say little about the judge as a whole
    drift_alpha: float = 0.0025


class BudgetPolicy(NamedTuple):
    display_pairs: int = 3  # for the cost line, if there is no budget
    min_screening_pairs: int = 10
    max_screening_pairs: int = 60  # one for each case, so that a few costly rows are seen
    confirmation_pairs: tuple[int, ...] = (40, 80, 160, 320)  # in total, at each test
    futility_p: float = 0.5  # of all pairs so far
    suspect_p: float = 0.025

    @property
    def max_calls(self) -> int:
        return 2 * (self.max_screening_pairs + self.confirmation_pairs[-1])


class AdvicePolicy(NamedTuple):
    """Findings that fail no check."""

    quarantine_exit_streak: int = 20  # attempts
    shift_min_values: int = 3
    # Each is divided among a run's comparisons, so that a large suite is no noisier than a small one.
    value_shift_alpha: float = 0.01
    failure_type_shift_alpha: float = 0.05
    dataset_min_cases: int = 20  # to suggest that must-pass cases are a dataset
    dataset_failing_cases: float = 0.15  # fraction that fails on base


ALPHA = AlphaPolicy()
SEQUENTIAL = SequentialPolicy()
SUITE = SuitePolicy()
CALLS = CallPolicy()
DATASET = DatasetPolicy()
STOPPING = StoppingPolicy()
LOSSES = LossPolicy()
BASELINE = BaselinePolicy()
JUDGE = JudgePolicy()
BUDGET = BudgetPolicy()
ADVICE = AdvicePolicy()
