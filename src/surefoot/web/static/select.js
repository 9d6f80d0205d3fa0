// Let the reader select several things in a <form data-select>, and act on them together.
//
//   [data-select-one]             a checkbox for one thing. Shift-click selects a range.
//   [data-select-all]             a checkbox that selects everything on the page, or nothing
//   [data-selected-count]         shows how many things are selected
//   button[data-needs-selection]  is disabled while nothing is selected
//
// Give each checkbox an id that names its thing. A refresh then keeps that thing selected when rows
// come, go or move. After the reader changes the selection, the form gets a "selection-changed"
// event. A script that sets the checkboxes itself then sends the form a "selection-set" event.
"use strict";

(() => {
  const lastClicked = new WeakMap();

  // A control belongs to a form by being inside it, or by naming it in a `form` attribute.
  const controls = (form, selector) => [...form.elements].filter((each) => each.matches(selector));
  const boxesOf = (form) => controls(form, "[data-select-one]:not(:disabled)");

  function show(form) {
    const boxes = boxesOf(form);
    const count = boxes.filter((box) => box.checked).length;
    for (const all of controls(form, "[data-select-all]")) {
      all.checked = count > 0 && count === boxes.length;
      all.indeterminate = count > 0 && count < boxes.length;
    }
    // Write only what differs, because every write calls the observer below again.
    for (const counter of form.querySelectorAll("[data-selected-count]")) {
      if (counter.textContent !== String(count)) counter.textContent = count;
    }
    for (const button of controls(form, "button[data-needs-selection]")) {
      if (button.disabled !== !count) button.disabled = !count;
    }
  }

  function showAll() {
    document.querySelectorAll("form[data-select]").forEach(show);
  }

  function boxesChangedBy(box, isRange) {
    const boxes = boxesOf(box.form);
    if (box.matches("[data-select-all]")) return boxes;
    const ends = [boxes.indexOf(lastClicked.get(box.form)), boxes.indexOf(box)];
    lastClicked.set(box.form, box);
    if (!isRange || ends[0] < 0) return [box];
    return boxes.slice(Math.min(...ends), Math.max(...ends) + 1);
  }

  document.addEventListener("click", ({ target, shiftKey }) => {
    if (!target.matches("[data-select-one], [data-select-all]") || !target.form) return;
    for (const box of boxesChangedBy(target, shiftKey)) box.checked = target.checked;
    show(target.form);
    target.form.dispatchEvent(new Event("selection-changed", { bubbles: true }));
  });

  // A shift-click would also select text, and the page does not refresh while text is selected.
  document.addEventListener("mousedown", (event) => {
    const box = event.target.closest("label")?.control ?? event.target;
    if (event.shiftKey && box.matches("[data-select-one]")) event.preventDefault();
  });

  // A refresh puts back the count and the buttons as the server rendered them.
  new MutationObserver(showAll).observe(document.querySelector("main"), {
    subtree: true,
    childList: true,
    characterData: true,
    attributeFilter: ["disabled"],
  });
  document.addEventListener("selection-set", showAll);
  // Going back in the history restores the checkboxes after this script has run.
  addEventListener("pageshow", showAll);
  showAll();
})();
