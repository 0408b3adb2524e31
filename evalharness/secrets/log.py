"""The redacting log handler behind `--verbose`."""

import logging
import sys
import time

from evalharness.console import print_line
from evalharness.secrets.redaction import Redactor


class _RedactingHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.redactor = Redactor()
        self.start_time = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        # Redact the record itself, as a host process such as pytest may add its own handlers after this one.
        record.msg, record.args = self.redactor.redact_text(record.getMessage()), None
        print_line(f"[{record.created - self.start_time:6.1f} s] {record.msg}", sys.stderr)


_HANDLER = _RedactingHandler()


def configure_logging(*, verbose: bool) -> None:
    logger = logging.getLogger("evalharness")
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
    logger.addHandler(_HANDLER)
    logger.propagate = False


def set_redactor(redactor: Redactor) -> None:
    """Redact all later log records with `redactor`, which has the suite's secrets."""
    _HANDLER.redactor = redactor
