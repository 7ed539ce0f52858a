"""Pickles sqlite3 connections with their open transaction, cursors with their unread rows, and rows."""

from __future__ import annotations

import os
import pickle
import sqlite3
import tempfile
from itertools import islice
from typing import Any, Callable

from ..pickling.reducing import Notes, set_attributes, words

_PRAGMAS = ("foreign_keys", "recursive_triggers", "query_only", "busy_timeout", "synchronous")


def reduce(value: Any, notes: Notes) -> Any:
    if isinstance(value, sqlite3.Row):
        return make_row, (value.keys(), tuple(value))
    if isinstance(value, sqlite3.Cursor):
        return _reduce_cursor(value)
    return _reduce_connection(value, notes) if isinstance(value, sqlite3.Connection) else None


def _in_a_copy(function: Callable[[], Any]) -> Any:
    """Of this process, for what cannot be read without using it up."""
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            with open(writing, "wb") as pipe:
                pickle.dump(function(), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        data = pipe.read()
    os.waitpid(child, 0)
    if not data:
        raise TypeError("its database could not be read")
    return pickle.loads(data)


def _rows(connection: Any, query: str) -> list[Any]:
    return sqlite3.Cursor(connection).execute(query).fetchall()


def _reduce_connection(connection: Any, notes: Notes) -> Any:
    settings = {name: getattr(connection, name) for name in ("row_factory", "text_factory")}
    settings.update(getattr(connection, "__dict__", {}))
    try:
        isolation_level = connection.isolation_level
        _rows(connection, "")
    except sqlite3.ProgrammingError:
        return make_connection, (type(connection), None)
    connection.row_factory, connection.text_factory = None, str
    try:
        (_, _, path), *others = _rows(connection, "PRAGMA database_list")
        if any(name != "temp" for _, name, _ in others) or _rows(connection, "SELECT 1 FROM sqlite_temp_master"):
            raise TypeError("it has a temporary table or an attached database")
        own = {row[0] for row in _rows(connection, "PRAGMA function_list") if not row[1]}
        notes.dropped.update(f"SQL function {name}" for name in own and own - _usual_functions())
        pragmas = {name: _rows(connection, f"PRAGMA {name}")[0][0] for name in _PRAGMAS}
        detects = _detects_types(connection)
        pending = _statements(connection) if connection.in_transaction else None
    finally:
        connection.row_factory, connection.text_factory = settings["row_factory"], settings["text_factory"]
    notes.reads.update(["connect", *words(os.path.basename(path))])
    committed = b"" if path else _in_a_copy(lambda: _committed(connection))
    options = {"detect_types": detects, "isolation_level": isolation_level, "check_same_thread": False}
    making = (type(connection), path, committed, pragmas, pending, options)
    return make_connection, making, settings, None, None, set_attributes


def _statements(connection: Any) -> list[str]:
    return [line for line in connection.iterdump() if line not in ("BEGIN TRANSACTION;", "COMMIT;")]


def _usual_functions() -> set[str]:
    plain = sqlite3.connect(":memory:")
    names = {row[0] for row in _rows(plain, "PRAGMA function_list")}
    plain.close()
    return names


def _detects_types(connection: Any) -> int:
    """A connection does not tell its `detect_types`, but shows it: by a column's name, and by a declared type."""
    sqlite3.converters["SANDBOX"] = lambda data: True
    try:
        by_name = _rows(connection, 'SELECT 2 AS "a [sandbox]"')[0][0] is True
    finally:
        del sqlite3.converters["SANDBOX"]
    query = "SELECT m.name, c.name, c.type FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
    for table, column, kind in _rows(connection, query):
        key = str(kind).replace("(", " ").partition(" ")[0].upper()
        if key in sqlite3.converters:
            converter, sqlite3.converters[key] = sqlite3.converters[key], lambda data: True
            try:
                found = _rows(connection, f'SELECT "{column}" FROM "{table}" WHERE "{column}" IS NOT NULL LIMIT 1')
            finally:
                sqlite3.converters[key] = converter
            if found:
                return by_name * sqlite3.PARSE_COLNAMES + (found[0][0] is True) * sqlite3.PARSE_DECLTYPES
    return by_name * sqlite3.PARSE_COLNAMES


def _committed(connection: Any) -> bytes:
    connection.rollback()
    with tempfile.NamedTemporaryFile() as file:
        connection.backup(sqlite3.connect(file.name))
        return file.read()


def make_connection(
    kind: Any, path: str | None, committed: bytes = b"", pragmas: Any = (), pending: Any = None, options: Any = ()
) -> Any:
    if path and not os.path.exists(path):
        raise FileNotFoundError(path)
    connection = sqlite3.Connection.__new__(kind)
    sqlite3.Connection.__init__(connection, path or ":memory:", **dict(options))
    if path is None:
        connection.close()
        return connection
    if committed:
        with tempfile.NamedTemporaryFile() as file:
            file.write(committed)
            file.flush()
            source = sqlite3.connect(file.name)
            source.backup(connection)
            source.close()
    for name, value in pragmas.items():
        _rows(connection, f"PRAGMA {name} = {value}")
    if pending is not None:
        _begin_again(connection, pending)
    return connection


def _begin_again(connection: Any, pending: list[str]) -> None:
    """One transaction that turns the committed database into the one that the connection saw."""
    _rows(connection, "BEGIN")
    _rows(connection, "PRAGMA defer_foreign_keys = 1")
    for kind in ("trigger", "view", "table"):
        query = f"SELECT name FROM sqlite_master WHERE type = '{kind}' AND name NOT LIKE 'sqlite_%'"
        for (name,) in _rows(connection, query):
            _rows(connection, 'DROP {} IF EXISTS "{}"'.format(kind, name.replace('"', '""')))
    for statement in pending:
        _rows(connection, statement)


class Cursor(sqlite3.Cursor):
    """Answers for the cursor that was saved, until it is given another statement."""

    saved: dict[str, Any] = {}

    def __getattribute__(self, name: str) -> Any:
        saved = super().__getattribute__("saved")
        if name.startswith("execute") and name != "executescript":
            self.saved = {}
        return saved[name] if name in saved else super().__getattribute__(name)

    def __next__(self) -> Any:
        if not self.saved:
            return super().__next__()
        row = next(self.saved["rows"])
        factory: Any = self.row_factory
        if factory is sqlite3.Row:
            return make_row([column[0] for column in self.description], row)
        return factory(self, row) if factory else row

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[Any]:
        return list(self)


def _reduce_cursor(cursor: Any) -> Any:
    def read_rest() -> Any:
        cursor.row_factory = None
        try:
            return cursor.fetchall()
        except sqlite3.ProgrammingError:  # it is closed
            return None

    saved = {name: getattr(cursor, name) for name in ("description", "lastrowid", "rowcount")}
    settings = {name: getattr(cursor, name) for name in ("row_factory", "arraysize")}
    return make_cursor, (cursor.connection, saved, _in_a_copy(read_rest)), settings, None, None, set_attributes


def make_cursor(connection: Any, saved: dict[str, Any], rows: list[Any] | None) -> Any:
    cursor = Cursor(connection)
    if rows is not None:
        cursor.saved = dict(saved, rows=iter(rows))
        return cursor
    try:
        cursor.close()
    except sqlite3.ProgrammingError:  # its connection is closed, which does as well
        pass
    return cursor


def make_row(names: list[str], values: tuple[Any, ...]) -> Any:
    columns = ", ".join('? AS "{}"'.format(name.replace('"', '""')) for name in names)
    connection = sqlite3.connect(":memory:")
    try:
        return sqlite3.Row(connection.execute(f"SELECT {columns}", values), values)
    finally:
        connection.close()
