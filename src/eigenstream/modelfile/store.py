"""The hidden SQLite file beside a model, which holds what must not be shared with it."""

import errno
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from eigenstream.atomic import replacing
from eigenstream.modelfile.archive import FilePath
from eigenstream.modelfile.migrations import v2_position

#: How long to wait for another thread or process that is writing.
_WAIT_SECONDS = 60
_LONGEST_NAME = 200  # bytes, which leaves room for SQLite's "-journal"
_STARTS_WITH = "name >= ?1 AND name < ?1 || char(1114111)"


class Store:
    """Named values, in the order in which they were put. Without a model it keeps nothing.

    Each call is one transaction on a connection of its own, so any thread or process may make it.
    The file is made by the first value that is put.
    """

    def __init__(self, model: FilePath | None) -> None:
        self._model = None if model is None else Path(model).resolve()
        self.path = self._model and _beside(self._model)

    def read(self, prefix: str) -> dict[str, bytes]:
        """The values whose names start with ``prefix``, named without it."""
        query = f"SELECT name, value FROM items WHERE {_STARTS_WITH} ORDER BY rowid"
        with self._transaction() as database:
            rows = database.execute(query, [prefix])
            return {name.removeprefix(prefix): value for name, value in rows}

    def write(self, put: Iterable[tuple[str, bytes]] = (), remove: Iterable[str] = ()) -> None:
        """Remove the values whose names start with any of ``remove``, and put others."""
        if self.path and self.path.exists() and not os.access(self.path, os.W_OK):
            # It is another user's. Whoever may write in the folder can take a copy in its place.
            self.names()  # a transaction that a crash left must not be copied half done
            with open(self.path, "rb") as old, replacing(self.path) as new:
                shutil.copyfileobj(old, new)
        with self._transaction(creates=bool(put)) as database:
            database.executemany(f"DELETE FROM items WHERE {_STARTS_WITH}", zip(remove))
            database.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", put)

    def names(self) -> list[str]:
        with self._transaction() as database:
            return [name for (name,) in database.execute("SELECT name FROM items")]

    def upgrade(self) -> None:
        """Take in the hidden files of earlier formats. No other run may be using the model."""
        for path, items in v2_position.hidden_files(self._model) if self._model else ():
            self.write(items)
            path.unlink()

    @contextmanager
    def _transaction(self, creates: bool = False) -> Iterator[sqlite3.Connection]:
        place = self.path if self.path and (creates or self.path.exists()) else ":memory:"
        try:
            with closing(sqlite3.connect(place, _WAIT_SECONDS)) as database, database:
                if not database.execute("PRAGMA page_count").fetchone()[0]:
                    # Only a new file can take these. Large pages halve the time to write hashes.
                    database.executescript("PRAGMA page_size = 32768; PRAGMA auto_vacuum = FULL")
                database.execute("CREATE TABLE IF NOT EXISTS items (name TEXT UNIQUE, value BLOB)")
                yield database
        except sqlite3.OperationalError as error:  # a full disk, or no permission
            raise OSError(errno.EIO, str(error), str(self.path)) from error
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"{self.path} is damaged ({error}). Restore a copy, or remove it to carry on "
                "without the events' evidence and the messages that wait."
            ) from error


def _beside(model: Path) -> Path:
    name = os.fsencode(model.name)
    stem = model.name if len(name) <= _LONGEST_NAME else zlib.crc32(name)
    return model.with_name(f".{stem}.sqlite")
