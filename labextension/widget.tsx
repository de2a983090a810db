/** The notebook widgets' entry point, for anywidget. */

import type { RenderProps } from "@anywidget/types";
import { render } from "preact";
import { Client } from "./client";
import "./style.css";
import { commWire } from "./wires";

type Actor = { actor_id: string; name: string; actor_type: string; state: string };

function Actors({ actors }: { actors: Actor[] }) {
  if (!actors.length) return <p class="pk">No actors are running.</p>;
  return (
    <table class="pk">
      {actors.map((actor) => (
        <tr key={actor.actor_id}>
          <th>{actor.name}</th>
          <td>{actor.actor_type}</td>
          <td>{actor.state}</td>
        </tr>
      ))}
    </table>
  );
}

export default {
  render({ model, el }: RenderProps) {
    const client = new Client(commWire(model));
    client.setVisible(true);
    return client.watch(["actors@1", "list"], ({ body, error }) => {
      render(error?.message ?? <Actors {...(body as { actors: Actor[] })} />, el);
    });
  },
};
