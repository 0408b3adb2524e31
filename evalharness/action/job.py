"""From an event and the inputs to a result."""

import logging
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from evalharness.action import comment_state
from evalharness.action.events import Event
from evalharness.action.inputs import Inputs
from evalharness.action.workflow import MODEL_SETTINGS, WorkflowResolutionError, Workflows
from evalharness.baseline.stores import BranchStore
from evalharness.commands import merge, nightly
from evalharness.commands.check import run_check
from evalharness.commands.previous_run import PreviousRun
from evalharness.errors import GitError, UsageError
from evalharness.git.repository import Git, build_token_settings
from evalharness.git.trees import CommitTree
from evalharness.github.api import GitHubClient, GitHubError
from evalharness.github.comment import PullRequestComment
from evalharness.github.tracking_issue import TrackingIssue
from evalharness.locations import find_repository_root
from evalharness.model import Config, hash_text
from evalharness.model.baselines import ReportedDrift
from evalharness.model.results import RunResult, Verdict
from evalharness.project import Project
from evalharness.project.files import get_suite_name, get_working_tree
from evalharness.project.variants import BaseRef
from evalharness.report import files
from evalharness.serialization.baselines import decode_reported_drift

REPORTS_DIRECTORY = "evalharness-report"
log = logging.getLogger(__name__)


class NotMeasuredError(Exception):
    """The job can measure nothing, through no fault of the user's files."""


class Job:
    def __init__(self, inputs: Inputs, event: Event, scratch: Path) -> None:
        self.inputs = inputs
        self.event = event
        self.config: Config | None = None  # once it is loaded
        accepting = bool(inputs.values["accept"])
        if accepting and event.name != "workflow_dispatch":
            raise UsageError("`accept` works only in a manual dispatch, so that a person has chosen it")
        self.is_nightly = accepting or event.is_nightly(inputs.lane)
        self._failing_outcomes = inputs.get_failing_outcomes(nightly=self.is_nightly)
        self.is_comment_enabled = inputs.comment
        options = inputs.build_options(inputs.lane or ("nightly" if self.is_nightly else "smoke"))
        if not options.directory.is_dir():
            raise UsageError(
                f"`working-directory: {inputs.values['working-directory']}` is not a directory of the workspace"
            )
        self.tree = get_working_tree(options)
        self.git = self._open_git(scratch)
        self._workflows = Workflows.from_checkout(self.git, event.env, inputs.values)
        options = replace(options, name=options.name or self._get_matrix_name())
        self.suite = get_suite_name(options)
        shard = f"-shard-{options.shard.number}" if options.shard else ""
        self.report_directory = inputs.workspace / REPORTS_DIRECTORY / f"{self.suite}-{options.lane}{shard}"
        below_root = "/".join(options.directory.relative_to(self.tree.root).parts)
        self.options = replace(
            options, ledger=self.report_directory / "ledger.sqlite", display_directory=below_root or None
        )

    @property
    def marker(self) -> str:
        """The name that distinguishes this job's comment or issue from another suite's or lane's."""
        return f"{self.suite}/{self.options.lane}"

    def connect_api(self) -> GitHubClient:
        env = self.event.env
        url = env.get("GITHUB_API_URL", "https://api.github.com")
        return GitHubClient(url, self.inputs.token, env.get("GITHUB_REPOSITORY", ""))

    @property
    def tracks_drift(self) -> bool:
        return self.is_nightly and self.event.is_on_default_branch and self.is_comment_enabled

    def _open_git(self, scratch: Path) -> Git:
        env = self.event.env
        root = self.tree.root
        server = env.get("GITHUB_SERVER_URL", "https://github.com")
        # The container runs as root, so git calls the runner's checkout dubious.
        settings = [
            ("safe.directory", str(root)),
            *(build_token_settings(server, self.inputs.token) if self.inputs.token else ()),
        ]
        git = Git(root, scratch, env, settings)
        if not git.try_run("remote", "get-url", "origin") and env.get("GITHUB_REPOSITORY"):
            git.remote = f"{server}/{env['GITHUB_REPOSITORY']}"
        return git

    def _get_matrix_name(self) -> str | None:
        """Return a name for a job of a matrix that varies the model or URL, as each is a suite of its own."""
        parts = []
        for name in MODEL_SETTINGS:
            value = self._workflows.values[name]
            if value and self._workflows.is_varied(name):
                parts.append(hash_text(value)[:6] if "://" in value else value)  # a URL may be secret
        return " ".join(parts) or None

    def get_failing_verdicts(self, result: RunResult | None) -> set[Verdict]:
        """Return the verdicts that fail the step, given `result`'s reason for being inconclusive."""
        verdicts = {verdict for verdict in Verdict if verdict in self._failing_outcomes}
        if result and result.inconclusive_reason in self._failing_outcomes:
            verdicts.add(Verdict.INCONCLUSIVE)
        return verdicts

    def run_lane(self) -> RunResult:
        if self.inputs.values["merge"]:
            shards = merge.read_shards([self.options.directory / path for path in self.inputs.get_list("merge")])
            if not shards:
                raise NotMeasuredError("No shard's report was found. Download the shards' artifacts before this step.")
            self._clear_report_directory()
            return merge.merge_shards(shards)
        if not find_repository_root(self.options.directory):
            raise UsageError("the workspace holds no git repository; run `actions/checkout` before this step")
        project = Project.load(self.options)
        self.config = project.config
        project.redactor.add_key(self.inputs.token)
        if self.event.has_no_secrets and not project.target.key and not project.target.headers:
            raise NotMeasuredError(
                f"The files are valid ({len(project.cases)} cases), but {self.event.describe_missing_key()}"
            )
        self._clear_report_directory()
        return self._run_nightly(project) if self.is_nightly else self._run_check(project)

    def _clear_report_directory(self) -> None:
        """A pull request could bring a ledger of its own, or a link instead of the directory."""
        if self.report_directory.resolve() != self.report_directory:
            raise UsageError(f"{REPORTS_DIRECTORY} must be a plain directory, not a link")
        shutil.rmtree(self.report_directory, ignore_errors=True)
        ignore = self.report_directory.parent / ".gitignore"
        if not ignore.exists() and not ignore.is_symlink():
            files.write(ignore, ["*\n"])

    def _run_nightly(self, project: Project) -> RunResult:
        store = BranchStore(self.git, is_writable=self.event.is_on_default_branch)
        commit = self.git.get_head()
        reported = self._load_reported_drift()
        try:
            if self.options.case_ids:
                return nightly.accept_baselines(
                    project, store, commit, self.event.actor, self.inputs.values["reason"], reported
                )
            return nightly.run_nightly(project, store, commit, reported)
        except GitError as error:
            raise NotMeasuredError(f"The baselines could not be read: {error}") from None

    def _load_reported_drift(self) -> ReportedDrift:
        """Read the open tracking issue. A job that cannot read it relies on the baseline branch alone."""
        if self.tracks_drift and self.inputs.token:
            try:
                return decode_reported_drift(TrackingIssue(self.connect_api(), self.marker).fetch_body())
            except (GitHubError, LookupError, TypeError, AttributeError) as error:
                log.debug("the tracking issue could not be read: %s", error)
        return ReportedDrift()

    def _run_check(self, project: Project) -> RunResult:
        try:
            commit = self.event.find_base_commit(self.git)
        except GitError as error:
            raise NotMeasuredError(
                f"The base commit could not be fetched; the job needs `contents: read`. {error}"
            ) from None
        with closing(CommitTree(self.git, commit)) as tree:
            ref = BaseRef(tree, self.event.find_head_commit(self.git))
            try:
                base_workflows = Workflows(tree, self.event.env, self.inputs.values)
                inputs = self.inputs.override_values(self._workflows.resolve_base_values(base_workflows))
                if project.target.is_program:
                    inputs = inputs.override_variables(self._workflows.resolve_base_variables(base_workflows))
                ref = replace(ref, options=inputs.build_options(self.options.lane))
            except WorkflowResolutionError as error:
                ref = replace(ref, workflow_error=str(error))
            return run_check(
                project, ref, BranchStore(self.git, is_writable=False), self._load_usable_previous_run(ref)
            )

    def load_previous_run(self) -> PreviousRun:
        """Read the state that the previous push left in the comment."""
        if not (self.event.pull_number and self.inputs.token and self.is_comment_enabled):
            return PreviousRun()
        try:
            return comment_state.decode_previous_run(
                PullRequestComment(self.connect_api(), self.event.pull_number, self.marker, "", 0).fetch_body()
            )
        except (GitHubError, LookupError, TypeError, AttributeError) as error:
            log.debug("the comment could not be read: %s", error)
            return PreviousRun()

    def _load_usable_previous_run(self, ref: BaseRef) -> PreviousRun:
        """Discard the previous result in a manual re-run, which measures again."""
        previous = self.load_previous_run()
        is_same_commit = previous.result and previous.result.head_name == ref.head_name
        is_rerun = is_same_commit or self.event.env.get("GITHUB_RUN_ATTEMPT", "1") != "1"
        return previous._replace(result=None) if is_rerun or self.options.shard else previous
