/** A form for one operation, made from the JSON schema of its request. */

import { useState } from "preact/hooks";
import type { Failure } from "../client";
import type { Operation, Schema } from "../records";
import { useAction } from "./action";
import { Output, Problem } from "./basics";

const SHOWN_CHARACTERS = 200_000;

type Field = {
  name: string;
  type: string;
  required: boolean;
  hint: string;
  /** The values to choose from, as JSON. */
  choices?: string[];
};

function fieldsOf(body: Schema): Field[] {
  const resolve = (schema: Schema): Schema => {
    const { $ref, anyOf, ...rest } = schema;
    const kinds = anyOf?.filter(({ type }) => type !== "null");
    const target = body.$defs?.[$ref?.split("/").at(-1) ?? ""] ?? {};
    return { ...(kinds?.length === 1 && kinds[0] ? resolve(kinds[0]) : target), ...rest };
  };
  return Object.entries(body.properties ?? {}).map(([name, declared]) => {
    const schema = resolve(declared);
    const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
    const required = body.required?.includes(name) ?? false;
    const fallback =
      "default" in schema ? `default: ${JSON.stringify(schema.default)}` : "optional";
    return {
      name,
      type: typeof schema.type === "string" ? schema.type : choices ? "" : "JSON",
      required,
      hint: required ? "" : fallback,
      choices: choices?.map((choice) => JSON.stringify(choice)),
    };
  });
}

/** The body as JSON text. Numbers stay as they were typed, and a blank field is left out. */
function bodyOf(fields: Field[], typed: FormData): string {
  const members = fields.flatMap(({ name, type, required, choices }) => {
    const text = String(typed.get(name));
    if (!text && !required) return [];
    const json = type === "string" && !choices ? JSON.stringify(text) : text;
    try {
      JSON.parse(json);
    } catch {
      const wanted = isNumber(type) ? "a number" : 'JSON, such as [1, 2], {"a": 1} or "text"';
      throw new Error(`${name} must be ${wanted}.`);
    }
    return [`${JSON.stringify(name)}: ${json}`];
  });
  return `{${members.join(", ")}}`;
}

const isNumber = (type: string) => type === "integer" || type === "number";

function Input({ field: { name, type, hint, choices, required } }: { field: Field }) {
  if (choices) {
    return (
      <select name={name} aria-label={name}>
        {!required && <option value="">{hint}</option>}
        {choices.map((choice) => (
          <option key={choice}>{choice}</option>
        ))}
      </select>
    );
  }
  const shared = { name, "aria-label": name, placeholder: hint, spellcheck: false };
  return isNumber(type) ? <input {...shared} /> : <textarea rows={1} {...shared} />;
}

/** Enter in any field calls. Shift+Enter starts a new line. */
function submitOnEnter(event: KeyboardEvent & { currentTarget: HTMLFormElement }): void {
  const typing = (event.target as Element).matches("input, textarea");
  if (!typing || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.currentTarget.requestSubmit();
}

export function Form(props: { service: string; operation: Operation; confirm: boolean }) {
  const { service, operation } = props;
  const { reply, running, start, dialog } = useAction<string>();
  const [mistake, setMistake] = useState<Failure>();
  const fields = fieldsOf(operation.schema ?? {});
  const question = `Call ${service} ${operation.name}?`;

  const onSubmit = (event: Event & { currentTarget: HTMLFormElement }) => {
    event.preventDefault();
    if (running) return;
    try {
      const body = bodyOf(fields, new FormData(event.currentTarget));
      const confirm = props.confirm ? { question, warning: operation.doc } : undefined;
      setMistake(undefined);
      start({ label: "Call", query: [service, operation.name, body], text: true, confirm });
    } catch (error) {
      setMistake({ code: "INVALID_ARGUMENT", message: (error as Error).message });
    }
  };

  const [error, text] = [mistake ?? reply?.error, reply?.body ?? ""];
  return (
    <form class="pk-form" aria-label={operation.name} onSubmit={onSubmit} onKeyDown={submitOnEnter}>
      {fields.map((field) => (
        <div key={field.name} class="pk-field">
          <span>
            {field.name} <span class="pk-dim">{field.type}</span>
          </span>
          <Input field={field} />
        </div>
      ))}
      <button type="submit" class="pk-primary" aria-busy={running}>
        Call
      </button>
      {error && <Problem error={error} />}
      {!error && reply && (
        <Output label="Reply" wrap>
          {text.slice(0, SHOWN_CHARACTERS)}
          {text.length > SHOWN_CHARACTERS && "\n… The rest is left out: call it from a cell."}
        </Output>
      )}
      {dialog}
    </form>
  );
}
