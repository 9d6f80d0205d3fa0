// Keep the page up to date by fetching it again, and changing only the parts that differ.
// Whenever that is not possible, say so, with the time of what the page shows.
"use strict";

const HIDDEN_SECONDS = 60;
const RETRY_SECONDS = 3;
const TIMEOUT_SECONDS = 60;
// An update may be this late before the page says that it is out of date.
const GRACE_SECONDS = 8;
const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const main = document.querySelector("main");
const stale = document.getElementById("stale");
let timer = null;
let askedAt = null;
let contentAt = Date.now();
// Why the last refresh left the page as it was. stale.html has a sentence for each reason.
let obstacle = null;
let isSlowPage = false;

function localise(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    time.textContent = localTime.format(new Date(time.dateTime));
  }
}

// Notices

// Sum up what an action can change: the page's states, buttons and settings.
function factsOf(root) {
  const subject = root.querySelector(".heading:has(h1 .state)") ?? root;
  const found = subject.querySelectorAll(".state, button[name=action], input:not([type=hidden])");
  return [...found].map((each) => each.getAttribute("value") ?? each.textContent).join();
}

const firstFacts = factsOf(main);

function removeOutdatedNotice(latest) {
  const outcome = document.getElementById("outcome");
  if (!outcome) return;
  const [promised, shown] = [outcome.dataset.state, latest.querySelector("h1 .state")?.textContent];
  if (factsOf(latest) === firstFacts && (!promised || promised === shown)) return;
  const notice = outcome.parentElement;
  outcome.remove();
  if (notice.textContent.trim()) return; // Its warnings are about the past, and stay true.
  if (notice === document.activeElement) focusInPlace(main);
  notice.remove();
}

// What the reader is doing

function isEdited(node) {
  if (node instanceof HTMLSelectElement) {
    const original = [...node.options].findIndex((option) => option.defaultSelected);
    return node === document.activeElement || node.selectedIndex !== Math.max(0, original);
  }
  if (!node.matches?.("input, textarea")) return false;
  if (["checkbox", "radio"].includes(node.type)) return node.checked !== node.defaultChecked;
  return node.value !== node.defaultValue || node.validity.badInput;
}

function hasSelectedText() {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(main, true);
}

function focusInPlace(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// Return a function that puts the focus back. An update may remove the focused element, or reuse it
// for another link or button, which the next press of Enter must not trigger.
function rememberFocus() {
  const focused = document.activeElement;
  if (!main.contains(focused)) return () => {};
  const identity = (each) => [each.id, each.getAttribute("href"), each.name, each.matches("button") && each.value].join();
  const wanted = identity(focused);
  const ancestors = [];
  for (let each = focused.parentElement; main.contains(each); each = each.parentElement) ancestors.push(each);
  return () => {
    const candidates = [focused, ...main.querySelectorAll(focused.localName)];
    const same = candidates.find((each) => each.isConnected && identity(each) === wanted);
    const target = same ?? ancestors.find((each) => each.isConnected);
    if (target !== document.activeElement) focusInPlace(target);
  };
}

// Updates

function update(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const latest = page.querySelector("main");
  localise(latest);
  removeOutdatedNotice(latest);
  document.title = page.title;
  const restoreFocus = rememberFocus();
  Idiomorph.morph(main, latest, {
    callbacks: {
      // Keep what the reader has typed, chosen, scrolled back to, expanded or focused.
      beforeNodeMorphed: (old) => !isEdited(old) && !(old.scrollTop < -1),
      beforeAttributeUpdated: (name, node) => name !== "open" && !(name === "tabindex" && node === document.activeElement),
    },
  });
  restoreFocus();
  contentAt = Date.now();
}

function obstacleIn(reply) {
  if (reply.status === 401 || (reply.redirected && new URL(reply.url).pathname === "/ui/sign-in")) return "signed-out";
  if (reply.status === 404) return "gone";
  if (!reply.ok || !reply.headers.has("Surefoot-Refresh")) return "error";
  return hasSelectedText() ? "selection" : null;
}

async function refresh() {
  if (askedAt !== null) return;
  askedAt = Date.now();
  showStaleness();
  let seconds = RETRY_SECONDS;
  try {
    const address = location.href;
    const reply = await fetch(address, {
      headers: { "Surefoot-Refresh": "1" },
      signal: AbortSignal.timeout(1000 * TIMEOUT_SECONDS),
    });
    const html = await reply.text();
    seconds = Number(reply.headers.get("Surefoot-Refresh") ?? RETRY_SECONDS);
    obstacle = obstacleIn(reply);
    // The contact sheet keeps its selection in the address. A late reply would bring back the old one.
    if (!obstacle && address === location.href) update(html);
  } catch {
    obstacle = "no-answer";
  }
  askedAt = null;
  isSlowPage = seconds > usualSeconds() + GRACE_SECONDS;
  showStaleness();
  if (usualSeconds()) refreshIn(document.hidden ? HIDDEN_SECONDS : seconds);
}

function refreshIn(seconds) {
  clearTimeout(timer);
  timer = setTimeout(refresh, 1000 * seconds);
}

function usualSeconds() {
  return Number(main.dataset.refresh);
}

function reasonForStaleness() {
  const secondsSince = (moment) => (Date.now() - moment) / 1000;
  if (askedAt !== null && secondsSince(askedAt) > GRACE_SECONDS) return "no-answer";
  if (obstacle) return obstacle;
  if (!usualSeconds() || secondsSince(contentAt) <= usualSeconds() + GRACE_SECONDS) return null;
  return isSlowPage ? "slow" : "catching-up";
}

function showStaleness() {
  const reason = reasonForStaleness();
  if (!reason && stale.contains(document.activeElement)) focusInPlace(main);
  stale.hidden = !reason;
  // Writing the same text again would make a screen reader repeat it.
  const time = stale.querySelector("time");
  const dateTime = new Date(contentAt).toISOString();
  if (reason && time.dateTime !== dateTime) {
    time.dateTime = dateTime;
    localise(stale);
  }
  for (const sentence of stale.querySelectorAll("[data-reason]")) sentence.hidden = sentence.dataset.reason !== reason;
}

document.addEventListener("submit", (event) => {
  if (obstacle === "signed-out" && main.contains(event.target)) {
    // The server would answer with the sign-in page, and what was typed would be lost.
    event.preventDefault();
    document.getElementById("sign-in-again").focus();
    return;
  }
  const question = event.submitter?.dataset.ask;
  if (question && !confirm(question)) event.preventDefault();
});

localise(document);
removeOutdatedNotice(main);
if (usualSeconds()) {
  refreshIn(usualSeconds());
  setInterval(showStaleness, 1000);
  document.getElementById("update-now").addEventListener("click", () => {
    getSelection().removeAllRanges();
    refresh();
  });
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  document.addEventListener("selectionchange", () => obstacle !== "selection" || hasSelectedText() || refresh());
  addEventListener("pageshow", (event) => event.persisted && refresh());
}
