// The page that asks for an API key. It replaces any other page after a 401.
import { useAction } from "../actions.js";
import { call } from "../api.js";
import { Checkbox, Field, Form, Submit } from "../forms.js";
import { Title } from "../parts.js";
import { signIn } from "../session.js";
import { html, useState } from "../view.js";

export function SignInPage() {
  const [[text, setText], [remember, setRemember]] = [useState(""), useState(false)];
  const [run, { isBusy, error }] = useAction(text);
  const submit = async () => {
    const { role } = await call("GET", "v1/me", undefined, { token: text.trim() });
    if (role === "predict")
      throw new Error("That key may only predict. The dashboard needs the role read, or higher.");
    signIn(text.trim(), remember);
  };
  const unknown = "That is not this service's token, nor one of its keys.";
  return html`<${Form} class="card stack narrow" onSubmit=${() => run(submit)}>
    <${Title} text="Sign in" />
    <${Field}
      label="Token"
      type="password"
      autocomplete="current-password"
      required
      value=${text}
      set=${setText}
      faults=${error ? [error.status === 401 ? unknown : error.message] : []}
      hint="Your API key, or the service's ROWWISE_API_TOKEN."
    />
    <${Checkbox} label="Stay signed in on this device" checked=${remember} set=${setRemember} />
    <div class="row"><${Submit} isBusy=${isBusy}>Sign in<//></div>
  <//>`;
}
