const page = document.body.dataset.page;
const [rater, progress, kept, next, save, clear] =
  ["rater", "progress", "kept", "next", "save", "clear"].map((id) => document.getElementById(id));
const rows = [...document.querySelectorAll("[role=radiogroup]")];
const radios = [...document.querySelectorAll("[type=radio]")];
const rank = (row) => Number(row.querySelector(":checked")?.value) || null;
const enter = (row) => (row.querySelector(":checked") ?? row.querySelector("input")).focus();
const slot = (input) => `ranking ${page} ${input.name || input.id}`; // one each, so two tabs agree

for (const article of document.querySelectorAll("article")) {
  const pictures = article.querySelectorAll("figure img");
  article.querySelectorAll("li img").forEach((small, i) => (small.src = pictures[i % pictures.length].src));
}

function answers() {
  const found = {};
  for (const row of rows) {
    const { article, aspect } = row.dataset;
    (found[article + aspect] ??= { article: Number(article), aspect, ranks: [] }).ranks.push(rank(row));
  }
  return Object.values(found);
}

function stored(work) {
  try {
    work(localStorage);
  } catch {
    kept.textContent = "This browser will NOT keep your answers if you reload.";
  }
  const articles = document.querySelectorAll("article").length;
  const open = new Set(rows.filter((row) => !rank(row)).map((row) => row.dataset.article));
  progress.textContent = `${articles - open.size} of ${articles} done`;
  next.disabled = !open.size;
}

function restore(storage) {
  rater.value = storage.getItem(slot(rater)) ?? "";
  for (const radio of radios) radio.checked = storage.getItem(slot(radio)) === radio.value;
}

stored(restore);
addEventListener("storage", () => stored(restore));
addEventListener("input", ({ target }) => stored((storage) => storage.setItem(slot(target), target.value)));

addEventListener("keydown", (event) => {
  const row = event.target.closest("[role=radiogroup]");
  if (!row || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const radio = [...row.querySelectorAll("input")].find((each) => each.value === event.key);
  if (!radio) return;
  radio.click();
  const following = rows[rows.indexOf(row) + 1];
  following ? enter(following) : save.focus();
});

next.onclick = () => enter(rows.find((row) => !rank(row)));

save.onclick = () => {
  if (!rater.reportValidity()) return;
  if (!next.disabled && !confirm(`Only ${progress.textContent}. Save all the same?`)) return;
  const name = rater.value.trim(), link = document.createElement("a");
  const text = JSON.stringify({ page, rater: name, answers: answers() }).replaceAll('{"article"', "\n$&");
  link.href = URL.createObjectURL(new Blob([text + "\n"], { type: "application/json" }));
  link.download = `answers-${name.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-")}.json`;
  link.click();
};

clear.onclick = () => {
  if (!confirm("Clear the name and every rank? Answers that you have not saved will be lost.")) return;
  rater.value = "";
  for (const radio of radios) radio.checked = false;
  stored((storage) => [rater, ...radios].forEach((input) => storage.removeItem(slot(input))));
  rater.focus();
};
