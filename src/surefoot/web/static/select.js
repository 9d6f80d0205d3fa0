// Let the reader pick several things in a <form data-select>, and act on them together.
//
//   [data-pick]               a checkbox for one thing. Shift-click picks a range.
//   [data-pick-all]           a checkbox that picks everything on the page, or nothing
//   [data-picked-count]       shows how many things are picked
//   button[data-needs-picks]  is disabled while nothing is picked
//
// Give each checkbox an id that names its thing. A refresh then keeps the pick with that thing when
// rows come, go or move. After the reader changes the picks, the form gets a "picked" event.
// A script that sets the checkboxes itself then sends the form a "picks-set" event.
"use strict";

(() => {
  const lastClicked = new WeakMap();

  // A control belongs to a form by being inside it, or by naming it in a `form` attribute.
  const controls = (form, selector) => [...form.elements].filter((each) => each.matches(selector));
  const boxesOf = (form) => controls(form, "[data-pick]:not(:disabled)");

  function show(form) {
    const boxes = boxesOf(form);
    const count = boxes.filter((box) => box.checked).length;
    for (const all of controls(form, "[data-pick-all]")) {
      all.checked = count > 0 && count === boxes.length;
      all.indeterminate = count > 0 && count < boxes.length;
    }
    // Write only what differs, because every write calls the observer below again.
    for (const counter of form.querySelectorAll("[data-picked-count]")) {
      if (counter.textContent !== String(count)) counter.textContent = count;
    }
    for (const button of controls(form, "button[data-needs-picks]")) {
      if (button.disabled !== !count) button.disabled = !count;
    }
  }

  function showAll() {
    document.querySelectorAll("form[data-select]").forEach(show);
  }

  function boxesChangedBy(box, isRange) {
    const boxes = boxesOf(box.form);
    if (box.matches("[data-pick-all]")) return boxes;
    const ends = [boxes.indexOf(lastClicked.get(box.form)), boxes.indexOf(box)];
    lastClicked.set(box.form, box);
    if (!isRange || ends[0] < 0) return [box];
    return boxes.slice(Math.min(...ends), Math.max(...ends) + 1);
  }

  document.addEventListener("click", ({ target, shiftKey }) => {
    if (!target.matches("[data-pick], [data-pick-all]") || !target.form) return;
    for (const box of boxesChangedBy(target, shiftKey)) box.checked = target.checked;
    show(target.form);
    target.form.dispatchEvent(new Event("picked", { bubbles: true }));
  });

  // A shift-click would also select text, and the page does not refresh while text is selected.
  document.addEventListener("mousedown", (event) => {
    const box = event.target.closest("label")?.control ?? event.target;
    if (event.shiftKey && box.matches("[data-pick]")) event.preventDefault();
  });

  // A refresh puts back the count and the buttons as the server rendered them.
  new MutationObserver(showAll).observe(document.querySelector("main"), {
    subtree: true,
    childList: true,
    characterData: true,
    attributeFilter: ["disabled"],
  });
  document.addEventListener("picks-set", showAll);
  // Going back in the history restores the checkboxes after this script has run.
  addEventListener("pageshow", showAll);
  showAll();
})();
