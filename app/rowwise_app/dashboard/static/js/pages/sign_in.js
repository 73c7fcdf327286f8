// The page that asks for the API token. It replaces any other page after a 401.
import { authorization, keepToken, send } from "../api.js";
import { Field, Form, Title } from "../parts.js";
import { useAction } from "../polling.js";
import { html, useState } from "../view.js";

export function SignInPage() {
  const [text, setText] = useState("");
  const [remember, setRemember] = useState(false);
  const [run, { isBusy, error }] = useAction();
  const submit = () =>
    run(async () => {
      await send("GET", "v1/queues", undefined, authorization(text.trim()));
      keepToken(text.trim(), remember);
    });
  const faults = error
    ? [error.status === 401 ? "That is not this service's token." : error.message]
    : [];
  return html`<${Form} class="card stack narrow" onSubmit=${submit}>
    <${Title} text="Sign in" />
    <${Field}
      label="Token"
      type="password"
      autocomplete="current-password"
      required
      value=${text}
      set=${setText}
      faults=${faults}
      hint="The service's ROWWISE_API_TOKEN."
    />
    <label
      ><input
        type="checkbox"
        checked=${remember}
        onChange=${(event) => setRemember(event.target.checked)}
      />
      Stay signed in on this device</label
    >
    <div><button class="primary" disabled=${isBusy}>Sign in</button></div>
  <//>`;
}
