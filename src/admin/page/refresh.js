// Keeps the status page current without loading it again, so that it stays scrolled as it is.
"use strict";

const script = /** @type {HTMLScriptElement} */ (document.currentScript);
const staleNotice = /** @type {HTMLElement} */ (document.getElementById("stale"));
const wait = Number(script.dataset.seconds) * 1000;

/**
 * What the reader has selected or focused is left alone until they let go of it.
 * @param {Element} part
 * @returns {boolean}
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  return isSelected || part.contains(document.activeElement);
}

/**
 * New mail pushes the inbox's rows down. Gives what scrolls back to the row that the reader was at.
 * @returns {() => void}
 */
function keepPlace() {
  const rows = [...document.querySelectorAll("tbody[id]")];
  const index = rows.findIndex((row) => row.getBoundingClientRect().top >= 0);
  if (index < 1) return () => {};
  const [id, top] = [rows[index].id, rows[index].getBoundingClientRect().top];
  return () => scrollBy(0, (document.getElementById(id)?.getBoundingClientRect().top ?? top) - top);
}

/** @returns {Promise<void>} */
async function refresh() {
  const patience = new AbortController();
  setTimeout(() => patience.abort(), 2 * wait);
  try {
    // Not by a relative address, which would bring along any password in the page's own.
    const reply = await fetch(location.origin + location.pathname, { signal: patience.signal });
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    document.title = page.title;
    const scrollBack = keepPlace();
    for (const part of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (fresh && !part.isEqualNode(fresh) && !isInUse(part)) part.replaceChildren(...fresh.childNodes);
    }
    scrollBack();
    staleNotice.hidden = true;
  } catch {
    staleNotice.hidden = false;
  }
  setTimeout(refresh, wait);
}

setTimeout(refresh, wait);
