// Fetch the page again and swap its content, which keeps the scroll position and outlives a restart.
const EVERY = 5000;

async function refresh() {
  // A browser refuses to fetch an address that has a password in it.
  const address = location.origin + location.pathname;
  const answer = await fetch(address, { signal: AbortSignal.timeout(2 * EVERY) });
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  document.querySelector("main").replaceChildren(...fresh.querySelector("main").childNodes);
}

async function keepFresh() {
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, EVERY);
}

setTimeout(keepFresh, EVERY);
