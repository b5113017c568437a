// Fetch the page again and change only what differs, which keeps the selection, focus and scroll.
const EVERY = 5000;
// A browser refuses to fetch an address that has a password in it.
const ADDRESS = location.origin + location.pathname;
let refreshedAt = Date.now();
let fetching = false;
let keptSelection = false;
let warned = null;

// Show the warning with this id, or none.
function warn(id) {
  const banner = document.getElementById("stale");
  warned = id;
  banner.hidden = !id;
  for (const warning of banner.children) warning.hidden = warning.id !== id;
}

function keepsSelection(node) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.containsNode(node, true);
  keptSelection ||= selected;
  return selected;
}

function kindOf(node) {
  return `${node.nodeName} ${node.id || node.getAttribute?.("class") || ""}`;
}

function update(old, fresh) {
  // Whether a card's list is open is for the reader to say.
  if (old.nodeName === "DETAILS") fresh.open = old.open;
  if (old.isEqualNode(fresh)) return;
  const isText = old.nodeType === Node.TEXT_NODE;
  // A selected row is kept whole, as it may now stand for another job.
  if ((isText || old.matches("tr, li")) && keepsSelection(old)) return;
  if (isText) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  updateChildren(old, fresh);
}

function updateChildren(old, fresh) {
  const left = [...old.childNodes];
  const drop = (nodes) => nodes.forEach((node) => keepsSelection(node) || node.remove());
  for (const child of [...fresh.childNodes]) {
    const kind = kindOf(child);
    const candidates = child.nodeType === Node.TEXT_NODE ? left.slice(0, 1) : left;
    const place = candidates.findIndex((node) => kindOf(node) === kind);
    if (place < 0) {
      old.insertBefore(child, left[0] ?? null);
    } else {
      drop(left.splice(0, place));
      update(left.shift(), child);
    }
  }
  drop(left);
}

// Return the id of the warning that the page needs now, if it needs one.
async function fetchAndUpdate() {
  const headers = { "Gpud-Refresh": "true" };
  const answer = await fetch(ADDRESS, { headers, signal: AbortSignal.timeout(2 * EVERY) });
  if (answer.status === 401) return "token";
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  // A 404 has a page too, since a job can come or be forgotten while its tab is open.
  if (!(answer.ok || answer.status === 404) || !fresh.querySelector("main")) return "away";
  document.title = fresh.title;
  keptSelection = false;
  update(document.querySelector("main"), fresh.querySelector("main"));
  refreshedAt = Date.now();
  return keptSelection ? "selected" : null;
}

async function refresh() {
  if (document.hidden) return;
  if (Date.now() - refreshedAt > 2 * EVERY && [null, "selected"].includes(warned)) warn("old");
  if (fetching) return;
  fetching = true;
  warn(await fetchAndUpdate().catch(() => "away"));
  fetching = false;
}

document.querySelector("#token a").href = ADDRESS;
setInterval(refresh, EVERY);
document.addEventListener("visibilitychange", refresh);
addEventListener("online", refresh);
