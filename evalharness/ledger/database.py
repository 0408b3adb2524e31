"""Opening a ledger: its format version, its migrations, and its error messages."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from evalharness.errors import UsageError

APPLICATION_ID = 0x4556414C  # "EVAL"
BUSY_SECONDS = 30.0
# N.sql takes a ledger from version N - 1 to N. A new ledger runs them all, so none is left untried.
MIGRATIONS = Path(__file__).with_name("migrations")


@contextmanager
def open_ledger(path: Path, *, create: bool = True, migrations: Path = MIGRATIONS) -> Iterator[sqlite3.Connection]:
    if not create and not path.is_file():
        raise UsageError(f"there is no ledger at {path}; name one with `--ledger`")
    try:
        make_directory(path.parent)
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            _migrate(db, path, migrations)
            db.execute("PRAGMA synchronous = NORMAL")
            yield db
    except sqlite3.Error as error:
        raise UsageError(f"the ledger at {path} cannot be used: {error}") from None


def make_directory(directory: Path) -> None:
    """Create the directory. `.evalharness` ignores itself, so that a run leaves `git status` as it was."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if directory.name == ".evalharness" and not (directory / ".gitignore").exists():
            (directory / ".gitignore").write_text("*\n")
    except OSError as error:
        raise UsageError(f"cannot write in {directory}: {error.strerror}") from None


@contextmanager
def open_transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _read_version(db: sqlite3.Connection, path: Path, latest_version: int) -> int:
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or tables):
        raise UsageError(f"{path} is some other program's database, not a ledger")
    if version > latest_version:
        raise UsageError(
            f"the ledger at {path} has format {version}; upgrade evalharness, which reads {latest_version}"
        )
    return int(version)


def _migrate(db: sqlite3.Connection, path: Path, migrations: Path) -> None:
    latest_version = len(list(migrations.glob("*.sql")))
    if _read_version(db, path, latest_version) == latest_version:
        return
    _use_write_ahead_log(db)
    with open_transaction(db):
        # Read again under the lock, as another run may have got here first.
        for version in range(_read_version(db, path, latest_version) + 1, latest_version + 1):
            for statement in (migrations / f"{version}.sql").read_text().split(";\n"):
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {latest_version}")


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock itself when two runs create a ledger at once."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
