// The file input that uploads a data set, with its progress.
import { useAction } from "./actions.js";
import { upload } from "./api.js";
import { Field } from "./forms.js";
import { html, useEffect, useState } from "./view.js";

/**
 * Uploads a file, and goes to `hrefOf(id)`. If `work` changes meanwhile, the user is busy with
 * something else, and gets a notice with that link instead.
 */
export function Uploader({ hrefOf, work }) {
  const [share, setShare] = useState(0);
  const [run, { isBusy, error }, leave] = useAction();
  useEffect(leave, [work]);
  const send = ({ target }) => {
    const [file] = target.files;
    const action = async () => {
      try {
        const { id } = await upload(file, setShare);
        return { said: `${file.name} is uploaded.`, href: hrefOf(id) };
      } finally {
        target.value = ""; // So that the same file can be chosen again.
      }
    };
    if (!file) return;
    leave();
    run(action, `Upload ${file.name}`);
  };
  return html`<${Field}
    label="Upload a file"
    type="file"
    hint="CSV, Parquet, JSON or xlsx, compressed or not."
    faults=${error ? [error.message] : []}
    onChange=${send}
    >${isBusy && html`<progress aria-label="Upload" value=${share} />`}<//
  >`;
}
