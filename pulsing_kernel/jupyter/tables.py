"""Data that displays as a table, in a notebook and on a terminal. Its text is never markup."""

import html
import io
import json
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

Row = dict[str, Any]
MOST_ROWS = 200  # that are shown; the data has them all
_UNBROKEN = 24  # characters of a cell that stay on one line


class Column(NamedTuple):
    key: str
    title: str | None = None
    show: Callable[[Any], str] = str
    numeric: bool = False


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    units = (1e-6, "µs", 1e-3), (1e-3, "ms", 1), (1, "s", 120), (60, "min", 7200)
    for scale, unit, below in units:
        if seconds < below * 0.9995:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 3600:,.1f} h"


def clock(unix_ms: int) -> str:
    return time.strftime("%H:%M:%S", time.localtime(unix_ms / 1000))


def number(
    key: str, title: str | None = None, show: Callable[[Any], str] = "{:,}".format
) -> Column:
    return Column(key, title, show, numeric=True)


class Table(list[Row]):
    """A list of rows, each a dict. Columns with nothing in them are not shown."""

    def __init__(
        self,
        rows: Iterable[Row],
        columns: Iterable[Column | str],
        empty: str = "None.",
        notes: Iterable[str] = (),
    ) -> None:
        super().__init__(rows)
        self._columns = [Column(c) if isinstance(c, str) else c for c in columns]
        self._empty = empty
        self.notes = list(notes)

    def _cells(self) -> tuple[list[Column], list[list[str]], list[str]]:
        rows = self[:MOST_ROWS]
        columns = [
            c for c in self._columns if any(r.get(c.key) not in (None, "", []) for r in rows)
        ]
        cells = [["" if r.get(c.key) is None else c.show(r[c.key]) for c in columns] for r in rows]
        more = [f"{len(self) - MOST_ROWS:,} more rows are in the data."] * (len(self) > MOST_ROWS)
        return columns, cells, [*([] if self else [self._empty]), *more, *self.notes]

    def __repr__(self) -> str:
        import rich.box
        import rich.console
        import rich.table
        from rich.text import Text

        columns, cells, notes = self._cells()
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            justify: Any = "right" if column.numeric else "left"
            table.add_column(Text(_title(column)), justify=justify, overflow="fold")
        for row in cells:
            table.add_row(*(Text(_printable(cell)) for cell in row))
        output = io.StringIO()
        if cells:
            rich.console.Console(
                file=output, width=140, force_jupyter=False, color_system=None
            ).print(table)
        return "\n".join([*(line.rstrip() for line in output.getvalue().splitlines()), *notes])

    def _repr_html_(self) -> str:
        columns, cells, notes = self._cells()

        def line(tag: str, texts: Iterable[str]) -> str:
            parts = (_cell(tag, *pair) for pair in zip(columns, texts, strict=True))
            return f"<tr>{''.join(parts)}</tr>"

        head, body = line("th", map(_title, columns)), "".join(line("td", row) for row in cells)
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if cells else ""
        parts = table + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'


class Sections(dict[str, Table]):
    """Several tables, by heading."""

    def __repr__(self) -> str:
        return "\n\n".join(f"{title.capitalize()}\n{table!r}" for title, table in self.items())

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><strong>{html.escape(title.capitalize())}</strong></p>{table._repr_html_()}"
            for title, table in self.items()
        )


class Text(str):
    """Displays as it is, without quotes."""

    def __repr__(self) -> str:
        return self.rstrip("\n")


class Json(dict[str, Any]):
    def __repr__(self) -> str:
        return json.dumps(self, indent=2, ensure_ascii=False)


def as_json(value: Any) -> Any:
    return Json(value) if isinstance(value, Mapping) else value


def _cell(tag: str, column: Column, text: str) -> str:
    style = f"text-align:{'right' if column.numeric else 'left'}"
    style += ";white-space:nowrap" * (len(text) <= _UNBROKEN)
    return f'<{tag} style="{style}">{html.escape(text)}</{tag}>'


def _title(column: Column) -> str:
    return column.title or column.key.replace("_", " ")


def _printable(text: str) -> str:
    """Keep escape sequences in a name from reaching the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
