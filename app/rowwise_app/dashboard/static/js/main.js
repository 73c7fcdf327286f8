// The frame around every page, and which page an address shows.
import { Notices } from "./actions.js";
import { focusOn } from "./focus.js";
import { ComparePage } from "./pages/compare.js";
import { DatasetPage, DatasetsPage } from "./pages/datasets.js";
import { JobPage } from "./pages/job.js";
import { JobsPage } from "./pages/jobs.js";
import { ModelPage, ModelsPage } from "./pages/models.js";
import { NewJobPage } from "./pages/new_job.js";
import { NewSweepPage } from "./pages/new_sweep.js";
import { RestorePage } from "./pages/restore.js";
import { SignInPage } from "./pages/sign_in.js";
import { SweepPage, SweepsPage } from "./pages/sweeps.js";
import { TeamPage } from "./pages/team.js";
import { WorkersPage } from "./pages/workers.js";
import { Empty, Title } from "./parts.js";
import { fetchIfNew, isStale, SLOW, usePolling } from "./polling.js";
import { link, route } from "./routing.js";
import { caller, needsToken, signOut, token, useRights } from "./session.js";
import { isDark, toggleTheme } from "./theme.js";
import { html, render, useEffect, useLayoutEffect, useRef } from "./view.js";

const SECTIONS = [
  ["jobs", "Jobs"],
  ["sweeps", "Sweeps"],
  ["datasets", "Data sets"],
  ["models", "Models"],
  ["workers", "Workers"],
  ["team", "Team"],
];
const PAGES = new Map([
  ["jobs", JobsPage],
  ["jobs/*", JobPage],
  ["jobs/*/restore", RestorePage],
  ["jobs/*/sweep", NewSweepPage],
  ["new", NewJobPage],
  ["compare", ComparePage],
  ["sweeps", SweepsPage],
  ["sweeps/*", SweepPage],
  ["datasets", DatasetsPage],
  ["datasets/*", DatasetPage],
  ["models", ModelsPage],
  ["models/*", ModelPage],
  ["workers", WorkersPage],
  ["team", TeamPage],
]);
const ROLE_OF = new Map([
  [NewJobPage, "train"],
  [NewSweepPage, "train"],
  [RestorePage, "train"],
  [TeamPage, "admin"],
]);

const NoPage = () =>
  html`<${Title} text="No such page" /><${Empty}><a href=${link(["jobs"])}>Go to the jobs.</a><//>`;

const Barred = ({ role }) =>
  html`<${Title} text="Not for this key" /><${Empty}>This page needs the role ${role}.<//>`;

/** Keeps `caller` up to date, which also finds out soon if the key is revoked. */
function useCaller(isSignedOut) {
  const key = token.use() ?? "";
  const step = (memory) => fetchIfNew("v1/me", memory);
  const { data } = usePolling(isSignedOut ? null : key, step, SLOW);
  useEffect(() => caller.set(data ?? null), [data]);
  return data;
}

function App() {
  const [{ place, parts, query }, isSignedOut] = [route.use(), needsToken.use()];
  const [me, { may }] = [useCaller(isSignedOut), useRights()];
  const [section = "jobs", id, ...rest] = parts.filter(Boolean);
  const wanted = PAGES.get([section, id && "*", ...rest].filter(Boolean).join("/")) ?? NoPage;
  const role = ROLE_OF.get(wanted) ?? "read";
  const Page = isSignedOut ? SignInPage : caller.get() && !may(role) ? Barred : wanted;
  const [main, shown] = [useRef(), useRef(place)];
  useLayoutEffect(() => {
    if (shown.current === place) return;
    shown.current = place;
    focusOn(main.current, { preventScroll: true }); // As loading a page would, for a screen reader.
    scrollTo(0, 0);
  }, [place]);
  const sections = SECTIONS.filter(([key]) => key !== "team" || may("admin"));
  return html`<header>
      <button class="skip" onClick=${() => main.current.focus()}>Skip to the content</button>
      <a class="brand" href=${link(["jobs"])}
        ><img src="static/icon.svg" alt="" width="22" height="22" />Rowwise</a
      >
      <nav aria-label="Sections">
        ${sections.map(([key, text]) => html`<a href=${link([key])} aria-current=${key === section ? "page" : null}>${text}</a>`)}
      </nav>
      <div class="row">
        <button onClick=${toggleTheme}>${isDark.use() ? "Light theme" : "Dark theme"}</button>
        ${me?.name && html`<span class="faint">${me.name}${me.name !== me.role && ` (${me.role})`}</span>`}
        ${token.get() && !isSignedOut && html`<button onClick=${signOut}>Sign out</button>`}
      </div>
    </header>
    ${isStale.use() && html`<p class="offline" role="alert">The service does not answer as it should, so this page may be out of date. It keeps trying.</p>`}
    <${Notices} />
    <main ref=${main} tabindex="-1">
      <${Page} key=${place} id=${id} query=${query} role=${role} />
    </main>`;
}

render(html`<${App} />`, document.getElementById("app"));
