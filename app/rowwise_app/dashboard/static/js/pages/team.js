// The admin's page of API keys and webhook messages.
import { useAction } from "../actions.js";
import { call, path, withQuery } from "../api.js";
import { Ask } from "../dialog.js";
import { focusOn } from "../focus.js";
import { NONE, time } from "../format.js";
import { faultsAt, Field, Form, restOf, Submit } from "../forms.js";
import { Card, Loaded, Pager, Problem, Status, Table, Title, Warnings } from "../parts.js";
import { SLOW, useAnswer } from "../polling.js";
import { caller, ROLES } from "../session.js";
import { html, useEffect, useRef, useState } from "../view.js";

const MEANINGS = {
  predict: "It may only ask models for predictions and lists.",
  read: "It may also see everything, including data, and download models.",
  train: "It may also upload, start and cancel jobs, and delete what it made.",
  admin: "It may also move names, delete anything, and look after keys.",
};

function Secret({ made }) {
  const holder = useRef();
  useEffect(() => focusOn(holder.current.querySelector("input")), [made]);
  return html`<div class="stack" ref=${holder}>
    <${Field}
      label="The secret of ${made.name}"
      readonly
      value=${made.secret}
      onFocus=${(event) => event.target.select()}
      hint="Copy it now. It cannot be shown again."
    />
    <${Warnings} texts=${made.warnings} />
  </div>`;
}

function Keys() {
  const [name, setName] = useState("");
  const [role, setRole] = useState(ROLES[0]);
  const [made, setMade] = useState(null);
  const [run, { isBusy, error }] = useAction(name);
  const isTaken = error?.status === 409;
  const make = async () => {
    setMade(await call("POST", "v1/keys", { name: name.trim(), role }));
    setName("");
  };
  const revoke = (key) => async () => {
    await call("DELETE", path`v1/keys/${key.name}`);
    if (made?.name === key.name) setMade(null);
    return { said: `The key ${key.name} is revoked.` };
  };
  const columns = [
    ["Name", (x) => x.name, "text"],
    ["Role", (x) => x.role],
    ["Made by", (x) => x.created_by ?? NONE],
    ["Made", (x) => time(x.created_at)],
    [
      html`<span class="unseen">Revoke</span>`,
      (x) =>
        html`<${Ask}
          text="Revoke"
          aria-label="Revoke ${x.name}"
          question="Revoke the key ${x.name}?"
          action=${revoke(x)}
          ><p>
            Its next request is refused. What it made stays.
            ${x.name === caller.get()?.name && html`<strong>It is your own key, so you will be signed out.</strong>`}
          </p><//
        >`,
    ],
  ];
  const table = ({ items }) =>
    html`<${Table}
      label="Keys"
      columns=${columns}
      rows=${items.map((x) => ({ ...x, id: x.name }))}
      empty="No keys yet."
    />`;
  return html`<${Card} title="API keys">
    <div class="stack">
      <${Form} class="stack" onSubmit=${() => run(make)}>
        <div class="form-grid">
          <${Field}
            label="Name"
            required
            hint="A person or an application, such as shop-web."
            value=${name}
            set=${setName}
            faults=${isTaken ? [error.message] : faultsAt(error, "/name")}
          />
          <${Field}
            label="Role"
            options=${ROLES.map((x) => [x])}
            hint=${MEANINGS[role]}
            value=${role}
            set=${setRole}
          />
        </div>
        <${Problem} error=${!isTaken && restOf(error, ["/name"])} />
        <div class="row"><${Submit} isBusy=${isBusy}>Make a key<//></div>
      <//>
      ${made && html`<${Secret} made=${made} />`}
      <${Loaded} of=${useAnswer(withQuery("v1/keys", { limit: 10_000 }), SLOW)}>${table}<//>
    </div>
  <//>`;
}

function Deliveries({ after }) {
  const [run, { error }] = useAction();
  const retry = (id) => async () => {
    await call("POST", path`v1/deliveries/${id}/retry`);
    return { said: "The message will be sent again." };
  };
  const columns = [
    ["Event", ({ payload }) => html`${payload.type}<small>${payload.data.name}</small>`, "text"],
    ["Status", (x) => html`<${Status} status=${x.status} /><small>${x.error}</small>`, "text"],
    ["To", (x) => x.origin],
    ["Attempts", (x) => x.attempts],
    ["Created", (x) => time(x.created_at)],
    [
      "Next attempt",
      (x) =>
        html`${time(x.due_at)}
        ${x.status !== "delivered" && html`<button onClick=${() => run(retry(x.id))}>Send now</button>`}`,
    ],
  ];
  const empty = html`No messages yet. When a job or a sweep ends, one goes to each URL in
    <code>ROWWISE_WEBHOOK_URLS</code>.`;
  const table = ({ items, next }) =>
    html`<${Table}
        label="Webhook messages"
        columns=${columns}
        rows=${items}
        empty=${empty}
      /><${Pager} next=${next} />`;
  return html`<${Card} title="Webhook messages">
    <${Problem} error=${error} />
    <${Loaded} of=${useAnswer(withQuery("v1/deliveries", { after, limit: 25 }))}>${table}<//>
  <//>`;
}

export const TeamPage = ({ query }) =>
  html`<${Title} text="Team" /><${Keys} /><${Deliveries} after=${query.after} />`;
