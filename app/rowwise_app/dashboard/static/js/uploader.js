// The file input that uploads a data set, with its progress.
import { upload } from "./api.js";
import { Field, Problem } from "./parts.js";
import { useAction } from "./polling.js";
import { html, useState } from "./view.js";

export function Uploader({ onDone }) {
  const [share, setShare] = useState(0);
  const [run, { isBusy, error }] = useAction();
  const send = ({ target }) =>
    run(async () => {
      const [file] = target.files;
      try {
        if (file) onDone(await upload(file, setShare));
      } finally {
        target.value = ""; // So that the same file can be chosen again.
      }
    });
  return html`<div>
    <${Field}
      label="Upload a file"
      type="file"
      hint="CSV, Parquet, JSON or xlsx, compressed or not."
      onChange=${send}
    />
    ${isBusy && html`<progress aria-label="Upload" value=${share} />`}
    <${Problem} error=${error} />
  </div>`;
}
