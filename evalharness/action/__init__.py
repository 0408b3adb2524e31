"""The GitHub Action: read the event, run its lane, publish the result, and only then exit."""

import os
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from evalharness.action.events import Event
from evalharness.action.inputs import Inputs
from evalharness.action.job import Job, NotMeasuredError
from evalharness.action.publisher import Publisher
from evalharness.commands.exit_status import get_exit_status
from evalharness.errors import EXIT_USAGE, UsageError
from evalharness.model.results import Verdict


def main(arguments: Namespace) -> int:
    env = os.environ
    inputs = Inputs(env, arguments.runtime)
    publisher = Publisher(inputs, env)
    result = None
    with TemporaryDirectory(prefix="evalharness-") as temp_directory:
        try:
            job = Job(inputs, Event.read(env), Path(temp_directory))
            publisher.job = job
            result = job.run_lane()
            verdict = result.verdict
            publisher.publish_result(result, job)
        except NotMeasuredError as error:
            verdict = Verdict.INCONCLUSIVE
            publisher.publish_not_measured(error, is_failure=verdict in job.get_failing_verdicts(None))
        except UsageError as error:
            publisher.publish_usage_error(error)
            return EXIT_USAGE
        finally:
            publisher.restore_file_ownership()
    return get_exit_status(verdict, job.get_failing_verdicts(result))
