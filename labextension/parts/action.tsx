/** Buttons that change something on the node. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Query, Reply } from "../client";
import { useClient } from "../hooks";
import { Problem } from "./basics";

export type Action = {
  label: string;
  query: Query;
  /** What a destructive action asks first, and what it warns of. */
  confirm?: { question: string; warning: string };
  /** Shown on success, where nothing else would show it. */
  done?: string;
  primary?: boolean;
  /** Both bodies are JSON text. */
  text?: boolean;
};

/** `start` runs an action once it is confirmed. Render `dialog` anywhere. */
export function useAction<T>() {
  const client = useClient();
  // The action is kept as it was when it was chosen: what is confirmed is what is sent.
  const [state, setState] = useState<{ action: Action; asking?: true; reply?: Reply<T> }>();
  const send = async (action: Action) => {
    setState({ action });
    const reply = await (action.text
      ? client.ask<T>(action.query, true)
      : client.perform<T>(action.query));
    setState((now) => (now?.action === action ? { action, reply } : now));
  };
  return {
    action: state?.action,
    reply: state?.reply,
    running: state !== undefined && !state.asking && !state.reply,
    start: (action: Action) => (action.confirm ? setState({ action, asking: true }) : send(action)),
    dialog: state?.asking && (
      <Confirm
        action={state.action}
        onAnswer={(yes) => (yes ? send(state.action) : setState(undefined))}
      />
    ),
  };
}

export function Actions({ of }: { of: Action[] }) {
  const { action, reply, running, start, dialog } = useAction();
  return (
    <div class="pk-actions">
      {of.map((each) => {
        const busy = running && action?.label === each.label;
        return (
          <button
            key={each.label}
            type="button"
            class={each.primary ? "pk-primary" : ""}
            aria-busy={busy}
            // The second half of a double click may land on a button that has just come up.
            onClick={({ detail }) => busy || detail > 1 || start(each)}
          >
            {each.label}
          </button>
        );
      })}
      {reply?.error && <Problem error={reply.error} />}
      {reply && !reply.error && action?.done && <p role="status">{action.done}</p>}
      {dialog}
    </div>
  );
}

function Confirm({ action, onAnswer }: { action: Action; onAnswer(yes: boolean): void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog
      ref={dialog}
      aria-label={action.confirm?.question}
      onClose={(event) => onAnswer(event.currentTarget.returnValue === "yes")}
    >
      <strong>{action.confirm?.question}</strong>
      <p>{action.confirm?.warning}</p>
      <div class="pk-actions">
        <button type="button" onClick={() => dialog.current?.close()}>
          Cancel
        </button>
        <button type="button" class="pk-danger" onClick={() => dialog.current?.close("yes")}>
          {action.label}
        </button>
      </div>
    </dialog>
  );
}
