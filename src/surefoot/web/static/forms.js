// Keep what was typed in a workflow's form while its user signs in again, and refuse uploads that
// are too large before they are sent.
//
// The server stores nothing for a visitor who is not signed in, so the browser keeps the values.
// They stay in the tab when the form is sent. Only if the reply is the sign-in page do they move to
// localStorage, because a sign-in link opens in another tab.
"use strict";

(() => {
  const SENT = "surefoot-sent-form";
  const UNSENT = "surefoot-unsent-form";
  const KEPT_MILLISECONDS = 24 * 3600 * 1000;
  const form = document.querySelector("form[data-user]");
  const storageKey = (path) => `${UNSENT} ${path}`;

  function showProblem(upload, text) {
    const line = Object.assign(document.createElement("p"), { textContent: text });
    document.getElementById(upload.name.replace("file.", "problem.")).replaceChildren(line);
    upload.setAttribute("aria-invalid", "true");
  }

  function chosenUploads() {
    return [...form.querySelectorAll("input[type=file]")].filter((each) => each.files.length);
  }

  function refuseLargeUploads(event) {
    const size = (upload) => upload.files[0].size;
    const uploads = chosenUploads().sort((a, b) => size(b) - size(a));
    const limit = Number(form.dataset.mostBytes);
    // The rest of the form counts too. Each field adds some lines of headers.
    const fields = [...new FormData(form).values()];
    const total = fields.reduce((sum, each) => sum + 512 + (each.size ?? each.length), 0);
    if (!uploads.length || total <= limit) return;
    event.preventDefault();
    showProblem(uploads[0], `The form's files must be under ${limit / 2 ** 20} MiB in all. Choose a smaller file, or enter a path.`);
    uploads[0].focus();
  }

  function rememberSent() {
    const values = {};
    for (const [name, value] of new FormData(form)) {
      if (name.startsWith("p.")) values[name] = value;
      if (name.startsWith("uploaded.")) values[name.replace("uploaded.", "p.")] ||= value;
    }
    const files = Object.fromEntries(chosenUploads().map((each) => [each.name, each.files[0].name]));
    const sent = { path: form.getAttribute("action"), user: form.dataset.user, at: Date.now(), values, files };
    sessionStorage.setItem(SENT, JSON.stringify(sent));
  }

  function keepUnsent(note) {
    const sent = JSON.parse(sessionStorage.getItem(SENT));
    if (sent?.path !== decodeURIComponent(note.dataset.path)) return;
    localStorage.setItem(storageKey(sent.path), JSON.stringify(sent));
    sessionStorage.removeItem(SENT);
    note.hidden = false;
  }

  function forgetOldValues() {
    for (const key of Object.keys(localStorage).filter((each) => each.startsWith(UNSENT))) {
      if (Date.now() - JSON.parse(localStorage.getItem(key)).at > KEPT_MILLISECONDS) localStorage.removeItem(key);
    }
  }

  function setValue(field, value) {
    if (field.type === "checkbox") {
      field.checked = value === "true";
    } else if (field.localName === "input" && value.includes("\n")) {
      // A one-line field would drop the line breaks.
      const area = document.createElement("textarea");
      for (const { name, value: text } of field.attributes) area.setAttribute(name, text);
      field.replaceWith(Object.assign(area, { value, rows: 4 }));
    } else {
      field.value = value;
    }
  }

  function restoreUnsent() {
    const key = storageKey(form.getAttribute("action"));
    const unsent = JSON.parse(localStorage.getItem(key));
    if (unsent?.user !== form.dataset.user) return;
    localStorage.removeItem(key);
    for (const [id, value] of Object.entries(unsent.values)) {
      const field = document.getElementById(id);
      if (field) setValue(field, value);
    }
    for (const [name, file] of Object.entries(unsent.files)) {
      const upload = form.elements[name];
      if (!upload) continue;
      // The chosen file was to replace this path, so the path must not run in the file's place.
      document.getElementById(name.replace("file.", "p.")).value = "";
      showProblem(upload, `Choose ${file} again, because a browser cannot keep a file while you sign in.`);
    }
    const notice = document.getElementById("restored");
    notice.hidden = false;
    notice.focus();
  }

  // A file field has three sources. Show that a new choice replaces the earlier upload.
  function onChanged({ target }) {
    const [source, name] = target.name.split(".");
    const earlier = form.elements[`uploaded.${name}`];
    if (earlier && source !== "uploaded" && target.value) earlier.checked = false;
    if (source === "file") {
      document.getElementById(`problem.${name}`).replaceChildren();
      for (const each of [target, document.getElementById(`p.${name}`)]) each.removeAttribute("aria-invalid");
    }
  }

  if (form) {
    form.addEventListener("submit", refuseLargeUploads);
    form.addEventListener("submit", rememberSent);
    form.addEventListener("input", onChanged);
  }
  forgetOldValues();
  if (form) restoreUnsent();
  const note = document.getElementById("unsent-form");
  if (note) keepUnsent(note);
})();
