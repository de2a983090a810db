/** A sortable table that draws only the rows in view, and only the columns that fit. */

import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useSize } from "../hooks";

const ROW = 28; // pixels, as in style/tables.css
const SPARE = 6; // rows drawn beyond each edge, and how many are added at a time

export type Column<T> = {
  title: string;
  value(row: T): string | number | null | undefined;
  /** Without it, the value is shown. */
  cell?(row: T): ComponentChildren;
  /** In pixels. Columns without one share what is left. */
  width?: number;
  /** The narrowest table that has room for this column. */
  from?: number;
  numeric?: boolean;
};

type Props<T> = {
  label: string;
  rows: T[];
  columns: Column<T>[];
  id(row: T): string;
  selected?: string;
  onSelect?(id: string | undefined): void;
  /** Text that takes the place of a row's numeric cells. */
  note?(row: T): string | null;
};

const collator = new Intl.Collator(undefined, { numeric: true });

function sorted<T>(rows: T[], column: Column<T> | undefined, sign: number): T[] {
  if (!column) return rows;
  return rows.toSorted((left, right) => {
    const [a, b] = [column.value(left), column.value(right)];
    if (a == null || b == null) return Number(a == null) - Number(b == null); // unknown goes last
    return sign * (typeof a === "number" ? a - Number(b) : collator.compare(a, String(b)));
  });
}

export function Table<T>({ label, id, selected, onSelect, note, ...props }: Props<T>) {
  const box = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(box);
  const [top, setTop] = useState(0);
  const [order, setOrder] = useState({ title: "", sign: 1 });
  const prefix = useId();

  const columns = props.columns.filter((column) => (column.from ?? 0) <= width);
  const by = props.columns.find((column) => column.title === order.title);
  const rows = useMemo(() => sorted(props.rows, by, order.sign), [props.rows, by, order.sign]);
  const room = Math.ceil(height / ROW) + 3 * SPARE;
  const first = Math.max(0, Math.min(top - SPARE, rows.length - room));
  const shown = rows.slice(first, first + room);

  const at = rows.findIndex((row) => id(row) === selected);
  useLayoutEffect(() => {
    const scroller = box.current;
    if (!scroller || at < 0 || !height) return;
    scroller.scrollTop = Math.min(at * ROW, Math.max(scroller.scrollTop, (at + 2) * ROW - height));
  }, [selected, height]);

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Escape") return onSelect?.(undefined);
    const page = Math.floor(height / ROW) - 1;
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page };
    const step = { ...steps, Home: -Infinity, End: Infinity }[event.key];
    const to = Math.max(0, Math.min(at + (step ?? 0), rows.length - 1));
    const row = rows[to];
    if (step === undefined || row === undefined) return;
    event.preventDefault();
    onSelect?.(id(row));
  };

  const sortBy = ({ title, numeric }: Column<T>) =>
    setOrder({ title, sign: title === order.title ? -order.sign : numeric ? -1 : 1 });

  const cells = (row: T) => {
    const text = note?.(row);
    const own = columns.filter((column) => !(text && column.numeric));
    return [
      ...own.map(({ title, numeric, cell, value }) => (
        <td
          key={title}
          class={numeric ? "pk-number" : ""}
          title={cell ? "" : `${value(row) ?? ""}`}
        >
          {(cell ?? value)(row)}
        </td>
      )),
      own.length < columns.length && (
        <td key="note" class="pk-dim" colSpan={columns.length - own.length} title={text ?? ""}>
          {text}
        </td>
      ),
    ];
  };

  // Preact skips nodes that it has seen, so scrolling draws only the rows that come into view.
  const drawn = useMemo(() => new Map<T, ComponentChildren>(), [props.rows, props.columns, width]);
  for (const row of shown) if (!drawn.has(row)) drawn.set(row, cells(row));

  return (
    <div
      ref={box}
      class="pk-table"
      style={{ "--pk-rows": `${(rows.length + 1) * ROW}px` }}
      onScroll={(event) => setTop(SPARE * Math.floor(event.currentTarget.scrollTop / ROW / SPARE))}
    >
      <div>
        <table
          // biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: as ARIA advises
          role="grid"
          aria-label={label}
          aria-rowcount={rows.length + 1}
          aria-activedescendant={selected && `${prefix}-${selected}`}
          tabIndex={0}
          onKeyDown={onSelect && onKeyDown}
        >
          <thead>
            <tr>
              {columns.map((column) => (
                <th
                  key={column.title}
                  class={column.numeric ? "pk-number" : ""}
                  style={{ width: column.width && `${column.width}px` }}
                  aria-sort={column !== by ? "none" : order.sign > 0 ? "ascending" : "descending"}
                >
                  <button type="button" onClick={() => sortBy(column)}>
                    {column.title}
                  </button>
                </th>
              ))}
            </tr>
          </thead>
          <tbody class={onSelect && "pk-selectable"}>
            <tr style={{ height: `${first * ROW}px` }} />
            {shown.map((row, index) => (
              <tr
                key={id(row)}
                id={`${prefix}-${id(row)}`}
                aria-rowindex={first + index + 2}
                aria-selected={onSelect && id(row) === selected}
                onClick={() => onSelect?.(id(row) === selected ? undefined : id(row))}
              >
                {drawn.get(row)}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </div>
  );
}
