const all = (selector) => [...document.querySelectorAll(selector)];
const part = (id) => document.getElementById(id);

// A closed table would not be printed.
addEventListener("beforeprint", () => all("details:not([data-further])").forEach((details) => (details.open = true)));

// The filters live in the address, so that links, Back and reloading all keep them.
function applyFilters() {
  const asked = new URLSearchParams(location.hash.slice(1));
  if (location.hash && !asked.has("outcome")) return;
  const [outcome, type] = ["outcome", "type"].map((name) => (part(name).value = asked.get(name) ?? ""));
  const outcomes = outcome === "=wrong" ? [outcome, "=confidently wrong", "=not answered"] : [outcome];
  const cards = all(".card");
  const truth = offerTruths(cards.filter((card) => !type || type === card.dataset.type), asked.get("truth"));
  for (const card of cards) {
    const own = card.dataset;
    const fits = outcome ? outcomes.includes(own.outcome) : type || truth || !("further" in own);
    card.hidden = !fits || (type && type !== own.type) || (truth && truth !== own.truth);
  }
  const shown = cards.filter((card) => !card.hidden);
  shown.flatMap((card) => [...card.querySelectorAll("img:not([src])")]).forEach(fillIn);
  part("shown").value = `${shown.length.toLocaleString("en")} shown`;
}

// Only the true answers of the chosen question are offered. Returns the choice, if it still stands.
function offerTruths(cards, chosen) {
  const truths = [...new Set(cards.map((card) => card.dataset.truth))];
  truths.sort(new Intl.Collator("en", { numeric: true }).compare);
  part("truth").replaceChildren(new Option("all", ""), ...truths.map((own) => new Option(own.slice(1), own)));
  return (part("truth").value = truths.includes(chosen) ? chosen : "");
}

// Each picture is in the page once.
const pictures = new Map(all("img[data-picture][src]").map((image) => [image.dataset.picture, image]));
const fillIn = (image) => (image.src = pictures.get(image.dataset.picture).src);

function enlarge(photo) {
  const copy = Object.assign(document.createElement("div"), { className: photo.className });
  copy.append(...photo.cloneNode(true).childNodes);
  const image = photo.querySelector("img");
  part("enlarged").style.setProperty("--shape", image ? image.naturalWidth / image.naturalHeight : 1);
  part("enlarged").querySelector("form > div").replaceChildren(copy);
  const caption = [photo.nextElementSibling?.textContent, photo.title];
  part("enlarged").querySelector("p span").textContent = caption.filter(Boolean).join(", ");
  part("enlarged").showModal();
}

if (part("gallery")) {
  applyFilters();
  addEventListener("hashchange", applyFilters);
  for (const select of all("select")) {
    select.onchange = () => {
      location.hash = new URLSearchParams(all("select").map(({ id, value }) => [id, value]));
    };
  }
  document.addEventListener("click", ({ target }) => {
    if (target.closest(".examples")) part("gallery").scrollIntoView();
    if (target.closest("button.photo")) enlarge(target.closest("button.photo"));
    else if (target.closest("dialog")) part("enlarged").close();
  });
}
