"""The archive's SQLite file, and which of the nodes that wrote to it are still alive."""

import asyncio
import errno
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.settings import make_archive_folder

FORMAT = 1
_BUSY_SECONDS = 30
_TABLES = (
    """CREATE TABLE generations (
        service TEXT, number INTEGER, parent INTEGER, created INTEGER, digest TEXT, language TEXT,
        state TEXT, session INTEGER, error TEXT, note TEXT, stages TEXT, served INTEGER,
        replaced INTEGER, PRIMARY KEY (service, number))""",
    "CREATE INDEX latest_served ON generations (service, served)",
    """CREATE TABLE texts (
        service TEXT, number INTEGER, manifest TEXT, logs TEXT, settings TEXT, lock TEXT,
        source TEXT, PRIMARY KEY (service, number))""",
    "CREATE TABLE services (service TEXT PRIMARY KEY, generations INTEGER, contract TEXT)",
    """CREATE TABLE scores (
        service TEXT, number INTEGER, evaluator TEXT, score REAL,
        PRIMARY KEY (service, number, evaluator))""",
    """CREATE TABLE runs (
        service TEXT, evaluator TEXT, code TEXT, steps INTEGER, done INTEGER, finished INTEGER,
        saved INTEGER, PRIMARY KEY (service, evaluator))""",
)


class Database:
    """Jobs run in order on a thread, since another node may hold the file for a while."""

    def __init__(self, folder: str) -> None:
        self.path = Path(folder, "archive.sqlite")
        self.session = _new_session()
        self._connection: sqlite3.Connection | None = None
        self._sessions = -1  # a file in which each living session locks the byte at its number
        self._file = 0
        self._thread = ThreadPoolExecutor(1, "pulsing-archive")

    def read[T](self, job: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Run `job(connection, *args)`. With no archive yet, it sees an empty one."""
        return asyncio.get_running_loop().run_in_executor(self._thread, self._run, False, job, args)

    def write[T](self, job: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Run `job(connection, *args)` as one transaction."""
        return asyncio.get_running_loop().run_in_executor(self._thread, self._run, True, job, args)

    def is_alive(self, session: int) -> bool:
        if session == self.session:
            return True
        try:
            fcntl.lockf(self._sessions, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, session)
        except OSError:
            return True
        fcntl.lockf(self._sessions, fcntl.LOCK_UN, 1, session)
        return False

    def end_session(self) -> None:
        """From now on, all that this node left unfinished reads as it would had the node died."""
        self._thread.submit(self._close)
        self._thread.submit(setattr, self, "session", _new_session())

    def _run[T](self, writes: bool, job: Callable[..., T], args: tuple[Any, ...]) -> T:
        try:
            connection = self._connect(writes)
            with connection:
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                return job(connection, *args)
        except (sqlite3.Error, OSError) as error:
            if _lacks_room(error):  # it stays open, since opening it takes room too
                advice = "The disk may be full: free some space. What it holds is unharmed."
            else:
                advice = "Move it away, or name another folder in PULSING_ARCHIVE."
                self._close()
            message = f"cannot use the archive {self.path}: {error}. {advice}"
            raise ServiceError(Code.UNAVAILABLE, message) from None

    def _connect(self, create: bool) -> sqlite3.Connection:
        try:
            file = self.path.stat().st_ino
        except FileNotFoundError:  # not yet, or the user has deleted it
            file = 0
        if self._connection is None or file != self._file or (create and not file):
            self._close()
            self._connection = self._open() if file or create else _prepare(":memory:")
            self._file = file or (self.path.stat().st_ino if create else 0)
        return self._connection

    def _open(self) -> sqlite3.Connection:
        make_archive_folder(folder := self.path.parent)
        self._sessions = os.open(folder / "sessions", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.lockf(self._sessions, fcntl.LOCK_EX, 1, self.session)
        fcntl.lockf(self._sessions, fcntl.LOCK_EX, 1, 0)  # turning WAL on waits for no other node
        try:
            return _prepare(str(self.path))
        finally:
            fcntl.lockf(self._sessions, fcntl.LOCK_UN, 1, 0)

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        if self._sessions >= 0:
            os.close(self._sessions)
        self._connection, self._sessions = None, -1


def _prepare(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    connection.row_factory = sqlite3.Row
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            problem = f"{path} has archive format {found}, and this version reads format {FORMAT}"
            raise ServiceError(Code.UNAVAILABLE, f"{problem}: upgrade pulsing-kernel")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
        if not found:
            steps = "BEGIN IMMEDIATE", *_TABLES, f"PRAGMA user_version = {FORMAT}", "COMMIT"
            connection.executescript(";".join(steps))
    except BaseException:
        connection.close()
        raise
    return connection


def _lacks_room(error: sqlite3.Error | OSError) -> bool:
    """SQLite reports a quota or a limit on file size as a failure to write."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    names = "SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"
    return getattr(error, "sqlite_errorname", None) in names


def _new_session() -> int:
    return 1 + int.from_bytes(os.urandom(7))


def now() -> int:
    """Unix milliseconds."""
    return int(time.time() * 1000)
