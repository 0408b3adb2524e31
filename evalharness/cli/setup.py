"""`validate` and `import`: check a suite's files, and convert a promptfoo suite."""

import os
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from evalharness import bounds
from evalharness.cli.arguments import build_options
from evalharness.commands.planning import require_screening_calls
from evalharness.console import print_line
from evalharness.errors import EXIT_PASS, UsageError
from evalharness.importers import promptfoo
from evalharness.locations import CONFIG_NAMES
from evalharness.project import Project
from evalharness.project.options import Options
from evalharness.report import files, wording
from evalharness.suite.yaml_writer import dump_yaml


def validate(arguments: Namespace) -> int:
    options = build_options(arguments)
    project = Project.load(options)
    if arguments.redact is not None:
        sample = sys.stdin.read() if arguments.redact == "-" else arguments.redact
        redacted = project.redactor.redact_text(sample)
        print_line(redacted if redacted != sample else "No pattern matches that text, so it would be stored as it is.")
    lane_summaries = []
    for lane in [arguments.lane] if arguments.lane else bounds.LANES:
        # The model may be set only where the suite runs, so a missing model is not an error here.
        lane_options = replace(options, lane=lane, overrides=replace(options.overrides, model="any"))
        lane_project = replace(project, options=lane_options)
        lane_project.build_head_variant()
        require_screening_calls(lane_project, lane_project.repeats, lane_project.repeats)
        lane_summaries.append(f"{len(lane_project.cases):,} in {lane}, {_describe_destination(lane_project, options)}")
    cases = project.suite.cases.values()
    file_count = len({case.file for case in cases})
    totals = f"{wording.format_count(len(cases), 'case')} in {wording.format_count(file_count, 'file')}"
    print_line(f"Valid: {totals} ({'; '.join(lane_summaries)}).")
    return EXIT_PASS


def _describe_destination(project: Project, options: Options) -> str:
    target = project.target
    if target.is_model and not (target.settings.model or options.overrides.get_model(target.settings.kind)):
        return "with no model named yet"
    return f"for {target.model_id.host or f'a {target.settings.kind}'}"


def import_suite(arguments: Namespace) -> int:
    source = Path(arguments.file).resolve()
    imported = promptfoo.convert_config(source)
    _print_notes("Not converted", imported.omissions)
    if not imported.suites:
        raise UsageError("no test could be converted, so nothing was written")
    _print_notes("Graded differently here", imported.differences)
    _print_notes("Before the first run", imported.manual_steps)
    directory = source.parent
    case_files = {suite.cases_path: suite.cases for suite in imported.suites}
    for name in [*case_files, *imported.code]:
        if os.path.lexists(directory / name):
            raise UsageError(f"{name} already exists; move or delete it to import again")
    for name, cases in case_files.items():
        files.write(directory / name, [imported.format_case_file(cases)], "x")
        print_line(f"Wrote {wording.format_count(len(cases), 'case')} to {os.path.relpath(directory / name)}")
    for name, text in imported.code.items():
        files.write(directory / name, [text], "x")
    if imported.code:
        code_directory = os.path.relpath(directory / promptfoo.CODE_DIRECTORY)
        print_line(f"Wrote {wording.format_count(len(imported.code), 'file')} of code to {code_directory}/")
    for suite in imported.suites:
        _write_config(directory, suite.config_path, dump_yaml(suite.config))
    return EXIT_PASS


def _print_notes(heading: str, notes: list[str]) -> None:
    if notes:
        lines = [f"- {note}" for note in notes]
        print_line("\n".join([f"{heading}:", *lines, ""]))


def _write_config(directory: Path, name: str, text: str) -> None:
    candidate_names = CONFIG_NAMES if name in CONFIG_NAMES else (name,)
    if any((directory / candidate).exists() for candidate in candidate_names):
        print_line(f"Your config was not changed. The import would have written, as {name}:\n\n{text}")
    else:
        files.write(directory / name, [text], "x")
        print_line(f"Wrote {os.path.relpath(directory / name)}")
