const part = (id) => document.getElementById(id);
let photos = [];
let latest = 0; // An answer that comes after the photos have changed is about other photos.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function clearAnswer(status) {
  latest += 1;
  part("status").textContent = status;
  part("answers").replaceChildren();
  document.querySelectorAll(".region, .share").forEach((mark) => mark.remove());
}

function showPhotos(files) {
  photos = files;
  clearAnswer("");
  document.querySelectorAll("img").forEach((image) => URL.revokeObjectURL(image.src));
  const figures = photos.map((file, view) => {
    const image = make("img", { src: URL.createObjectURL(file), alt: file.name });
    const onclick = () => showPhotos(photos.filter((_, other) => other !== view));
    const caption = [`${view + 1}. ${file.name}`, make("button", { onclick }, "Remove")];
    const frame = make("div", { className: "frame" }, image);
    return make("figure", {}, frame, make("figcaption", {}, ...caption));
  });
  part("photos").replaceChildren(...figures);
}

function showAnswer({ answers, regions, unfamiliar, photo_shares, photo, error }) {
  const boxes = regions?.length ? "The boxes are the regions that got the most attention." : "";
  const doubt = "This question is unlike those that the model was trained on. Do not trust it here.";
  const note = unfamiliar ? doubt : boxes;
  clearAnswer(error ?? (answers.length ? note : "The model is not sure enough to answer."));
  for (const [rank, { answer, score }] of (answers ?? []).entries()) {
    const file = rank === 0 && photo !== null ? ` (${photos[photo].name})` : "";
    const cells = [make("span", {}, answer + file), make("progress", { value: score })];
    part("answers").append(make("li", {}, ...cells, `${Math.round(100 * score)}%`));
  }
  for (const [view, share] of (answers?.length ? photo_shares : []).entries()) {
    const label = make("span", { className: "share" }, `${Math.round(100 * share)}% of the answer`);
    document.querySelectorAll(".frame")[view].append(label);
  }
  for (const { view, box, weight } of regions ?? []) {
    const [left, top, right, bottom] = box.map((edge) => 100 * edge);
    const region = make("div", { className: "region" });
    region.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
    region.style.opacity = weight / regions[0].weight;
    document.querySelectorAll(".frame")[view].append(region);
  }
}

part("files").onchange = ({ target }) => {
  showPhotos([...photos, ...target.files]);
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  showPhotos([...photos, ...event.dataTransfer.files]);
};
part("asking").onsubmit = async (event) => {
  event.preventDefault();
  const body = new FormData();
  body.append("question", part("question").value);
  photos.forEach((file) => body.append("images", file));
  clearAnswer("Looking…");
  const own = latest;
  part("ask").disabled = true;
  const reply = await fetch("ask", { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ error: "The server did not answer. Is isvqa serve still running?" }));
  part("ask").disabled = false;
  if (own === latest) showAnswer(reply);
};
