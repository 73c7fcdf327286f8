// The buttons on a job's page: cancel, restore, clone, download, name, tag and delete.
import { call, download, path, withQuery } from "../api.js";
import { Ask, Field } from "../parts.js";
import { go, link } from "../routing.js";
import { html, useState } from "../view.js";
import { Challenge } from "./challenge.js";

export function Actions({ job, hasModel }) {
  const url = path`v1/jobs/${job.id}`;
  const [name, setName] = useState("");
  const [tags, setTags] = useState("");
  const [histories, setHistories] = useState(false);
  const remove = async () => {
    await call("DELETE", url);
    go(link(["jobs"]));
  };
  const tag = () =>
    call("PUT", `${url}/tags`, {
      tags: tags
        .split(",")
        .map((x) => x.trim())
        .filter(Boolean),
    });
  const serve = async () => {
    await call("PUT", path`v1/models/${name.trim()}`, { job_id: job.id });
    go(link(["models", name.trim()]));
  };
  return [
    !job.ended_at &&
      html`<${Ask}
        key="cancel"
        text="Cancel job"
        question="Stop this job?"
        action=${() => call("POST", `${url}/cancel`)}
      >
        <p>If it is training, it saves a checkpoint first, from which you can restore it.</p>
      <//>`,
    hasModel && html`<a class="button" href=${link(["jobs", job.id, "restore"])}>Restore</a>`,
    job.kind !== "evaluation" &&
      html`<a class="button" href=${link(["new"], { clone: job.id })}>Clone</a>`,
    hasModel &&
      html`<${Ask}
        key="download"
        text="Download"
        question="Download the best model?"
        action=${() => download(withQuery(`${url}/model`, { histories }), `${job.id}.rowwise`)}
      >
        <p>It is one file, for <code>rowwise.load_model</code>.</p>
        <label
          ><input
            type="checkbox"
            checked=${histories}
            onChange=${(event) => setHistories(event.target.checked)}
          />
          Include each user's training items, so that lists can leave them out</label
        >
      <//>`,
    hasModel &&
      job.ended_at &&
      html`<${Ask}
        key="name"
        text="Serve by name"
        question="Point a name at this model?"
        action=${serve}
      >
        <${Field}
          label="Name"
          required
          value=${name}
          set=${setName}
          hint="Such as shop. If it is in use, its requests come here from now on."
        />
      <//>`,
    hasModel && job.ended_at && html`<${Challenge} key="challenge" job=${job} />`,
    html`<${Ask}
      key="tags"
      text="Set tags"
      question="Tag this job"
      action=${tag}
      onOpen=${() => setTags(job.tags.join(", "))}
    >
      <${Field}
        label="Tags"
        value=${tags}
        set=${setTags}
        hint="Separated by commas. Each has letters, digits, spaces or _.:=/-"
      />
    <//>`,
    job.ended_at &&
      html`<${Ask} key="delete" text="Delete" question="Delete this job for good?" action=${remove}>
        <p>Its checkpoints and its model go with it. Jobs that came from it still work.</p>
      <//>`,
  ];
}
