// The buttons on a job's page. Each shows only to a role that may use it.
import { ApiError, call, download, path, withQuery } from "../api.js";
import { Ask } from "../dialog.js";
import { Checkbox, faultsAt, Field } from "../forms.js";
import { joinList, splitList } from "../lists.js";
import { JobSummary } from "../parts.js";
import { link } from "../routing.js";
import { useRights } from "../session.js";
import { html, useRef, useState } from "../view.js";
import { Challenge } from "./challenge.js";

// Any other name might not even reach the route, as a blank or a dot changes the path.
const NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_.-]*$/u;
const NAME_RULE =
  "A name has no spaces: only letters, digits and _, and after the first character also . and -.";

function Download({ job }) {
  const [histories, setHistories] = useState(false);
  const url = withQuery(path`v1/jobs/${job.id}/model`, { histories });
  return html`<${Ask}
    text="Download"
    question="Download the best model?"
    action=${() => download(url, `${job.id}.rowwise`)}
  >
    <p>
      It is one file, for <code>rowwise.load_model</code> or <code>rowwise serve --model</code>.
    </p>
    <${Checkbox}
      label="Include each user's training items, so that lists can leave them out"
      checked=${histories}
      set=${setHistories}
    />
  <//>`;
}

/** Points a name at a job, provided that the name still points where the dialog says. */
function ServeByName({ job }) {
  const [text, setText] = useState("");
  const [models, setModels] = useState([]);
  const listing = useRef();
  const name = text.trim();
  const named = (some) => some.find((model) => model.name === name);
  const list = () => {
    listing.current = call("GET", "v1/models?limit=10000").then(
      ({ items }) => items,
      () => [],
    );
    listing.current.then(setModels);
  };
  const serve = async () => {
    if (!NAME.test(name))
      throw new ApiError(422, { errors: [{ pointer: "/name", detail: NAME_RULE }] });
    const expected = named(await listing.current)?.version ?? 0;
    try {
      await call("PUT", path`v1/models/${name}`, { job_id: job.id, expected_version: expected });
    } catch (error) {
      list(); // So that the dialog shows where the name points now.
      throw error;
    }
    return { said: `${name} now points at ${job.name}.`, href: link(["models", name]) };
  };
  const present = named(models);
  const fields = (error) =>
    html`<${Field}
        label="Name"
        required
        value=${text}
        set=${setText}
        offers=${models.map((model) => [model.name])}
        faults=${faultsAt(error, "/name")}
        hint="Such as shop. If it is in use, its requests come here from now on."
      />
      ${present && html`<p role="status">Until now it points at <${JobSummary} job=${present.job} />.</p>`}`;
  return html`<${Ask}
    text="Serve by name"
    question="Point a name at this model?"
    action=${serve}
    onOpen=${list}
    pointers=${["/name"]}
    >${fields}<//
  >`;
}

function SetTags({ job }) {
  const [text, setText] = useState("");
  const tag = async () => {
    await call("PUT", path`v1/jobs/${job.id}/tags`, { tags: splitList(text) });
    return { said: "The tags are set." };
  };
  const field = (error) =>
    html`<${Field}
      label="Tags"
      value=${text}
      set=${setText}
      faults=${faultsAt(error, "/tags")}
      hint="Separated by commas. Each has letters, digits, spaces or _.:=/-"
    />`;
  return html`<${Ask}
    text="Set tags"
    question="Tag this job"
    action=${tag}
    onOpen=${() => setText(joinList(job.tags))}
    pointers=${["/tags"]}
    >${field}<//
  >`;
}

export function Actions({ job, hasModel }) {
  const [url, { may, mayDelete }] = [path`v1/jobs/${job.id}`, useRights()];
  const [trains, isServable] = [may("train"), hasModel && job.ended_at];
  const cancel = async () => {
    await call("POST", `${url}/cancel`);
    return { said: `${job.name} is being cancelled.` };
  };
  const remove = async () => {
    await call("DELETE", url);
    return { said: `${job.name} is deleted.`, href: link(["jobs"]) };
  };
  return [
    trains &&
      !job.ended_at &&
      html`<${Ask} key="cancel" text="Cancel job" question="Stop this job?" action=${cancel}>
        <p>If it is training, it saves a checkpoint first, from which you can restore it.</p>
      <//>`,
    trains &&
      hasModel &&
      html`<a class="button" href=${link(["jobs", job.id, "restore"])}>Restore</a>`,
    trains &&
      job.kind !== "evaluation" &&
      html`<a class="button" href=${link(["new"], { clone: job.id })}>Clone</a>
        <a class="button" href=${link(["jobs", job.id, "sweep"])}>Sweep</a>`,
    hasModel && html`<${Download} key="download" job=${job} />`,
    may("admin") && isServable && html`<${ServeByName} key="name" job=${job} />`,
    trains && isServable && html`<${Challenge} key="challenge" job=${job} />`,
    trains && html`<${SetTags} key="tags" job=${job} />`,
    mayDelete(job) &&
      job.ended_at &&
      html`<${Ask} key="delete" text="Delete" question="Delete this job for good?" action=${remove}>
        <p>
          Its checkpoints and its model go with it, so no name can be rolled back to it. Jobs that
          came from it still work.
        </p>
      <//>`,
  ];
}
