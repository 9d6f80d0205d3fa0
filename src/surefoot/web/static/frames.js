// The keys of the contact sheet, and its selection.
//
// The field "selected" holds the whole selection as text, such as "10-20,35". The checkboxes show and
// edit the part that is on this page, and the links to other pages take the text along.
"use strict";

(() => {
  const field = () => document.getElementById("selected");
  const boxes = () => [...document.querySelectorAll("[data-select-one]")];

  // Return the plain ranges as [low, high], and keep other terms, such as 1-9x2, for the server.
  function parse(text) {
    const ranges = [];
    const others = [];
    for (const term of text.split(",").map((each) => each.trim()).filter(Boolean)) {
      const [, first, last = first] = term.match(/^(-?\d+)(?:-(-?\d+))?$/) ?? [];
      if (first) ranges.push([Math.min(first, last), Math.max(first, last)]);
      else others.push(term);
    }
    return { ranges, others };
  }

  function written(ranges) {
    const joined = [];
    for (const [low, high] of ranges.sort((a, b) => a[0] - b[0])) {
      const before = joined.at(-1);
      if (before && low <= before[1] + 1) before[1] = Math.max(before[1], high);
      else joined.push([low, high]);
    }
    return joined.map(([low, high]) => (low === high ? `${low}` : `${low}-${high}`));
  }

  function without(ranges, number) {
    const pieces = ranges.flatMap(([low, high]) => [
      [low, Math.min(high, number - 1)],
      [Math.max(low, number + 1), high],
    ]);
    return pieces.filter(([low, high]) => low <= high);
  }

  const holds = (ranges, number) => ranges.some(([low, high]) => low <= number && number <= high);

  function tickBoxes() {
    if (!field()) return;
    const { ranges } = parse(field().value);
    for (const box of boxes()) box.checked = holds(ranges, Number(box.value));
    field().form.dispatchEvent(new Event("selection-set", { bubbles: true }));
  }

  // Keep the selection in the address too, so that a reload and the Back button find it again.
  function remember() {
    history.replaceState(null, "", withSelection(location.href));
  }

  function withSelection(href) {
    const url = new URL(href);
    if (field()?.value) url.searchParams.set("selected", field().value);
    else if (field()) url.searchParams.delete("selected");
    return url;
  }

  document.addEventListener("selection-changed", () => {
    let { ranges, others } = parse(field().value);
    // Several images can have one number, so find all the changes before applying any.
    for (const box of boxes().filter((each) => each.checked !== holds(ranges, Number(each.value)))) {
      const number = Number(box.value);
      ranges = box.checked ? [...ranges, [number, number]] : without(ranges, number);
    }
    field().value = [...written(ranges), ...others].join(",");
    tickBoxes();
    remember();
  });

  document.addEventListener("input", ({ target }) => {
    if (target !== field()) return;
    tickBoxes();
    remember();
  });

  for (const kind of ["click", "auxclick"]) {
    document.addEventListener(kind, ({ target }) => {
      const link = target.closest("a[data-keeps-selection]");
      if (link) link.href = withSelection(link.href);
    });
  }

  document.addEventListener("formdata", ({ target, formData }) => {
    formData.delete("ticked");  // The field already has the ticked numbers.
    if (field() && target.matches("[data-keeps-selection]")) formData.set("selected", field().value);
  }, true);

  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox])");
    if (isTyping || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const controls = [...document.querySelectorAll("[aria-keyshortcuts]")];
    const control = controls.find((each) => each.getAttribute("aria-keyshortcuts") === event.key);
    if (!control) return;
    event.preventDefault();
    control.click();
  });

  // A frame that a refresh brings in may already be selected.
  new MutationObserver(tickBoxes).observe(document.querySelector("main"), {
    subtree: true,
    childList: true,
  });
  addEventListener("pageshow", tickBoxes);
  tickBoxes();
})();
