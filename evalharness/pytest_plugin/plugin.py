"""The hooks of `pytest --evalharness`: collect the suite's items, and run one check for the selected ones."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from evalharness import api
from evalharness.api.arguments import Arguments, build_options
from evalharness.console import sanitize_log_text
from evalharness.errors import UsageError
from evalharness.project import Project
from evalharness.pytest_plugin import CHECK_OPTIONS
from evalharness.pytest_plugin.items import VERDICT_NAME, CheckItem, SuiteFile, Unit, UnitItem, VerdictItem
from evalharness.secrets.log import configure_logging


class CheckPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._directory = config.invocation_params.dir.resolve()
        self._arguments: dict[str, Any] = {name: config.getoption(f"evalharness_{name}") for name in CHECK_OPTIONS}
        self._result: api.Result | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Load the suite, which makes no call."""
        self._session = session
        configure_logging(verbose=False)
        arguments = Arguments(directory=self._directory, config=self._arguments["config"], lane=self._arguments["lane"])
        try:
            project = Project.load(build_options(arguments))
            self._units = _list_units(project)
        except UsageError as error:
            raise pytest.UsageError(sanitize_log_text(str(error))) from None
        self._config_path = project.tree.root / project.config.path
        self._collected_units = self._consume_path_arguments() or self._units

    def _consume_path_arguments(self) -> list[Unit]:
        """Return the units that pytest's path arguments select, and remove the arguments that name a suite's file."""
        if self._config.args_source is not pytest.Config.ArgsSource.ARGS:
            return []
        selected: set[Unit] = set()
        for argument in list(self._config.args):
            raw_path, _, name = argument.partition("::")
            path = (self._directory / raw_path).resolve()
            if path == self._config_path:
                units = self._units
            else:
                units = [unit for unit in self._units if unit.path.is_relative_to(path) and name in ("", unit.name)]
            selected.update(units)
            if units and not path.is_dir():
                self._config.args.remove(argument)
        return [unit for unit in self._units if unit in selected]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Add the case files to the session, wherever they are: `testpaths` usually excludes them."""
        report = yield
        if collector is self._session:
            units_by_path = defaultdict(list)
            for unit in self._collected_units:
                units_by_path[unit.path].append(unit)

            def build_items(file: SuiteFile) -> Iterable[CheckItem]:
                for unit in units_by_path[file.path]:
                    name = sanitize_log_text(unit.name)
                    yield UnitItem.from_parent(file, name=name, unit=unit, get_result=self._run_check_once)

            report.result += [self._build_file(path, build_items) for path in units_by_path]
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        """Add the verdict after all deselection, so that no case runs without it."""
        yield

        def build_items(file: SuiteFile) -> Iterable[CheckItem]:
            yield VerdictItem.from_parent(file, name=VERDICT_NAME, get_result=self._get_result)

        if any(isinstance(item, UnitItem) for item in items):
            items.extend(self._session.genitems(self._build_file(self._config_path, build_items)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Report a skip at the case's location, instead of at the plugin's call of `pytest.skip`."""
        report = yield
        if isinstance(item, CheckItem) and isinstance(report.longrepr, tuple):
            path, line_index, _ = item.reportinfo()
            report.longrepr = (str(path), (line_index or 0) + 1, report.longrepr[2])
        return report

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        """Print the verdict, as pytest shows the reason for a skip only on request."""
        if self._result is not None:
            terminalreporter.section("evalharness")
            text = self._result.report if self._config.getoption("verbose") > 0 else self._result.summary
            terminalreporter.line(sanitize_log_text(text))

    def _build_file(self, path: Path, build_items: Callable[[SuiteFile], Iterable[CheckItem]]) -> SuiteFile:
        node_id = Path(os.path.relpath(path, self._config.rootpath)).as_posix()
        return SuiteFile.from_parent(self._session, name=node_id, nodeid=node_id, path=path, build_items=build_items)

    def _get_result(self) -> api.Result:
        if self._result is None:
            pytest.skip("no check was run, as every case was skipped")
        return self._result

    def _run_check_once(self) -> api.Result:
        """Run the check on first use. If it raises, end the session, so that no later item runs it again."""
        if self._result is None:
            patterns = _list_case_patterns(self._session.items)
            # The application must behave as it does under the command line. pytest sets the variable again.
            os.environ.pop("PYTEST_CURRENT_TEST", None)
            try:
                case = patterns if len(patterns) < len(self._units) else None
                self._result = api.check(directory=self._directory, case=case, **self._arguments)
            except UsageError as error:
                pytest.exit(sanitize_log_text(str(error)), pytest.ExitCode.USAGE_ERROR)
            except Exception:
                self._session.shouldstop = "evalharness raised an exception, so there is no verdict"
                raise
        return self._result


def _list_units(project: Project) -> list[Unit]:
    """Return the lane's must-pass cases and datasets. A dataset has the location and the tags of its first row."""
    units: dict[tuple[str, bool], Unit] = {}
    for case in project.cases:
        key = (case.dataset or case.id, case.dataset is not None)
        if key not in units:
            units[key] = Unit(*key, project.tree.root / case.file, case.line, case.tags)
    return list(units.values())


def _list_case_patterns(items: Iterable[pytest.Item]) -> list[str]:
    """Return a `--case` pattern for each unit that will run. A `*` in a case's id is escaped."""
    units = {item.unit: None for item in items if isinstance(item, UnitItem) and not item.get_closest_marker("skip")}
    return [glob.escape(unit.name) if "*" in unit.name and not unit.is_dataset else unit.name for unit in units]
