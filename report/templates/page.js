// Redraws a picture's attention from the data on the button of the chosen word.
function choose(panel, word) {
  const each = (selector, values, set) =>
    panel.querySelectorAll(selector).forEach((element, i) => set(element, values[i]));
  const shade = (element, value) => element.style.setProperty("--w", value);
  const write = (element, value) => (element.textContent = value);

  for (const button of panel.querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button === word);
    button.tabIndex = button === word ? 0 : -1;
  }
  word.focus();
  each(".image g", word.dataset.image, shade);
  each(".text span", word.dataset.text, shade);
  each(".share", word.dataset.shares.split(" "), write);
  for (const part of ["faces", "objects"]) {
    const shares = word.dataset[part].split(" ");
    each(`.${part} rect`, shares.slice(1), shade); // "nothing" comes first, and has no box
    each(`.${part} .chip`, shares, shade);
    each(`.${part} .chip b`, shares, write);
  }
}

document.body.classList.add("live");
for (const panel of document.querySelectorAll(".attention")) {
  const words = [...panel.querySelectorAll("button")];
  words.forEach((word, i) => {
    word.addEventListener("click", () => choose(panel, word));
    word.addEventListener("keydown", (event) => {
      const next = { ArrowLeft: words[i - 1], ArrowRight: words[i + 1] }[event.key];
      if (next) {
        event.preventDefault();
        choose(panel, next);
      }
    });
  });
}
