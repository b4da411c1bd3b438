// Shows the page that the address names, `#/ROUTE@ELEMENT`: from this file's bundles, or live from its server.

const POLL_MS = 2000;
const main = document.querySelector("main");
const live = "live" in document.body.dataset;
const firstPage = main.innerHTML;
const documentTitle = document.title;
const PATIENCE_MS = 8000;
// The reader's place in each entry of the browser's history, by the number that the entry's state holds.
const places = new Map();
let entry = null;
const shown = { route: "", version: null };

function address() {
  const [route, element = ""] = location.hash.replace(/^#\/?/, "").split("@");
  try {
    return [decodeURIComponent(route), decodeURIComponent(element)];
  } catch {
    return [route, element];
  }
}

// A route's second part names its bundle: gzipped JSON of pages by route, in base 64.
async function fromBundle(route) {
  if (!route) return { html: firstPage };
  const name = route.split("/")[1] ?? "";
  const holder = document.querySelector(`script[data-bundle="${CSS.escape(name)}"]`);
  const pages = holder ? await unpacked(holder).json() : {};
  return { html: Object.hasOwn(pages, route) ? pages[route] : document.getElementById("missing").innerHTML };
}

// Null if the page is still at `version`, or the server does not answer.
async function fromServer(route, version) {
  try {
    const headers = version ? { "If-None-Match": version } : {};
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const reply = await fetch(`?page=${encodeURIComponent(route)}`, { headers, cache: "no-store", signal });
    const page = reply.status === 304 ? null : { html: await reply.text(), version: reply.headers.get("ETag") };
    say(page && route === shown.route && !getSelection().isCollapsed ? "paused" : "live");
    return page;
  } catch {
    say("offline");
    return null;
  }
}

function say(state) {
  const connection = document.getElementById("connection");
  if (connection.className === state) return;
  connection.className = state;
  connection.textContent = state === "paused" ? "paused while text is selected" : state;
}

// Parts that have not changed are left alone.
function fill(html) {
  const holder = document.createElement("template");
  holder.innerHTML = html;
  const present = new Map([...main.children].map((part) => [part.source, part]));
  const parts = [...holder.content.children].map((part) => {
    const source = part.outerHTML;
    return present.get(source) ?? Object.assign(part, { source });
  });
  for (const part of [...main.children].filter((each) => !parts.includes(each))) {
    for (const chart of part.querySelectorAll(".chart")) {
      approach.unobserve(chart);
      window.Plotly?.purge(chart);
    }
    part.remove();
  }
  parts.forEach((part, index) => main.children[index] === part || main.insertBefore(part, main.children[index] ?? null));
  dress();
}

function dress() {
  const links = [...main.querySelectorAll("section[data-name]")].map((section) => {
    const href = `${location.hash.split("@")[0] || "#/"}@${section.id}`;
    return Object.assign(document.createElement("a"), { href, textContent: section.dataset.name });
  });
  const contents = document.getElementById("contents");
  if (links.join() !== [...contents.children].join()) contents.replaceChildren(...links);
  document.title = shown.route ? `${main.querySelector("h1").textContent} · ${documentTitle}` : documentTitle;
  offerSorting();
  showBestNodes();
  drawCharts();
}

function reveal(id) {
  const target = id && document.getElementById(id);
  main.querySelector(".sought")?.classList.remove("sought");
  if (!target) {
    main.focus({ preventScroll: true });
    return scrollTo(0, 0);
  }
  target.closest("details")?.toggleAttribute("open", true);
  target.classList.add("sought");
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

async function go() {
  const [route, element] = address();
  if (entry !== null) places.set(entry, notePlace(main));
  if (!history.state?.entry) history.replaceState({ entry: `${Date.now()}-${Math.random()}` }, "");
  const { entry: arriving, place: kept } = history.state;
  entry = null;
  if (route !== shown.route) {
    const page = await (live ? fromServer(route) : fromBundle(route));
    if (!page || address()[0] !== route) return;
    Object.assign(shown, { route, version: page.version });
    fill(page.html);
  }
  entry = arriving;
  const place = places.get(entry) ?? kept;
  if (place) returnTo(place);
  else if (location.hash) reveal(element);
}

async function follow() {
  const { route, version } = shown;
  if (address()[0] !== route) return go();
  const page = document.hidden ? null : await fromServer(route, version);
  if (!page || shown.route !== route || !getSelection().isCollapsed) return;
  const place = notePlace(main);
  shown.version = page.version;
  fill(page.html);
  returnTo(place);
}

function poll() {
  follow().finally(() => setTimeout(poll, POLL_MS));
}

history.scrollRestoration = "manual";
addEventListener("hashchange", go);
// A reload, or a visit to another document, empties `places`. The entry's own state outlives both.
addEventListener("beforeunload", () => entry && history.replaceState({ entry, place: notePlace(main) }, ""));
addEventListener("click", (event) => {
  // A link to where the address already points changes no hash.
  if (event.target.closest("a")?.getAttribute("href") === location.hash) reveal(address()[1]);
});
for (const part of main.children) part.source = part.outerHTML;
if (!address()[0]) dress();
go();
if (live) poll();
