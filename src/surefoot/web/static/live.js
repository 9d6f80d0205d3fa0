// Keep the page up to date by fetching it again, and changing only the parts that differ.
"use strict";

const HIDDEN_SECONDS = 60;
const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
let timer = null;
let isAsking = false;

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = localTime.format(new Date(time.dateTime));
  }
}

function update(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const fresh = page.querySelector("main");
  localise(fresh);
  document.title = page.title;
  Idiomorph.morph(document.querySelector("main"), fresh, {
    callbacks: {
      // Keep what the reader has typed, selected, scrolled back to or expanded.
      beforeNodeMorphed: (old) => !old.matches?.("input, select") && !(old.scrollTop < -1),
      beforeAttributeUpdated: (name) => name !== "open",
    },
  });
}

async function refresh() {
  if (isAsking) return;
  isAsking = true;
  let seconds = 3;
  try {
    const reply = await fetch(location.href, {
      headers: { "Surefoot-Refresh": "1" },
      signal: AbortSignal.timeout(60000),
    });
    if (reply.redirected || reply.status === 404) return location.reload();
    const html = await reply.text();
    if (reply.ok) {
      seconds = Number(reply.headers.get("Surefoot-Refresh"));
      if (getSelection().isCollapsed) update(html);
    }
    document.getElementById("stale").hidden = reply.ok;
  } catch {
    document.getElementById("stale").hidden = false;
  } finally {
    isAsking = false;
  }
  refreshIn(document.hidden ? HIDDEN_SECONDS : seconds);
}

function refreshIn(seconds) {
  clearTimeout(timer);
  timer = setTimeout(refresh, 1000 * seconds);
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.ask;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  const isTooLarge = target.files?.[0]?.size > target.dataset.most;
  if (target.files) target.setCustomValidity(isTooLarge ? "This file is larger than the upload limit." : "");
});

localise(document);
const firstWait = Number(document.querySelector("main").dataset.refresh);
if (firstWait) {
  refreshIn(firstWait);
  document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
}
