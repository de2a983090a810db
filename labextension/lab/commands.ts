/** Palette commands that need a dialog. */

import { Dialog, InputDialog, showDialog, showErrorMessage } from "@jupyterlab/apputils";
import { Client, type Wire } from "../client";
import type { Actor } from "../records";
import { actionsFor } from "../views/actor";

export async function stopActor(wire: Wire): Promise<void> {
  const client = new Client(wire);
  const title = "Stop an actor";
  const { body, error } = await client.ask<{ actors: Actor[] }>(["actors@1", "list"]);
  if (!body?.actors.length) {
    return showErrorMessage(title, error?.message ?? "No actors are running.");
  }
  const { value } = await InputDialog.getItem({ title, items: body.actors.map((a) => a.name) });
  const actor = body.actors.findLast(({ name }) => name === value);
  if (!actor) return;
  const [, , { label, query, confirm }] = actionsFor(actor);
  const { button } = await showDialog({
    title: confirm?.question,
    body: confirm?.warning,
    buttons: [Dialog.cancelButton(), Dialog.warnButton({ label })],
    defaultButton: 0,
  });
  const failure = button.accept && (await client.ask(query)).error;
  if (failure) await showErrorMessage(title, failure.message);
}
