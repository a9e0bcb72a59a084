import { call, drawRegions, frameOf, make, part, percent, spelled } from "./common.js";

const SYSTEM_FILES = /^(\.|thumbs\.db$|desktop\.ini$)/i;
const LEAST_SHOWN = 0.005; // A lower score would read as 0%.
let photos = []; // Each with its name, its bytes and the addresses of its pages' previews.
let adding = Promise.resolve(); // Files are taken in the order in which they were given.
let asking = Promise.resolve(); // So are questions.
let clearings = 0; // How often the photos were cleared, which stops the files that are still to come.
let waiting = 0;

const say = (text) => (part("status").textContent = text);
const quoted = (words) => words.map((word) => `“${word}”`).join(", ");
// After the first click of two, another photo's button lies under the pointer.
const once = (act) => (event) => event.detail > 1 || act();

function describe({ name, is_trained, checklist, questions, types, answers, alerts, has_own_figures, validation }) {
  document.title = part("name").textContent = `Ask ${name} about a set of photos`;
  part("alerts").textContent = alerts.join("\n");
  const sentences = [is_trained ? "" : "This model was not trained here."];
  if (is_trained && !checklist.length) {
    if (types.length) sentences.push(`It was trained on questions of the types ${quoted(types)}.`);
    sentences.push(`Its commonest training answers are ${quoted(answers)}.`);
  }
  if (has_own_figures) {
    sentences.push("Under each answer is how the model did at that question in validation.");
  } else if (validation) {
    const { accuracy, guessing_accuracy, count, interval } = validation;
    const range = interval?.high ? ` (95% interval: ${interval.low.toFixed(0)} to ${interval.high.toFixed(0)})` : "";
    sentences.push(`Of ${count.toLocaleString("en")} validation questions of all types, it got ${accuracy.toFixed(0)}% right${range}.`);
    if (guessing_accuracy !== null) sentences.push(`Guessing without the photos gets ${guessing_accuracy.toFixed(0)}%.`);
  } else {
    sentences.push("How often it is right has not been measured.");
  }
  part("about").textContent = sentences.join(" ");
  part("whole").hidden = !checklist.length;
  part("question").placeholder = questions[0] ?? "";
  for (const question of questions.filter((known) => !checklist.includes(known))) {
    part("known").append(make("button", { type: "button", onclick: once(() => ask(question)) }, question));
  }
  answerChecklist();
}

/** `focus` is the photo and the button that the keyboard should stay on. */
function showPhotos(shown, news, focus) {
  photos = shown;
  const figures = photos.map((photo, view) => {
    const others = photos.filter((other) => other !== photo);
    const mover = (sign, word, to, place) => {
      const move = () => to in photos && rearrange(others.toSpliced(to, 0, photo), `${photo.name} is now photo ${to + 1}.`, [to, place]);
      const properties = { onclick: once(move), ariaLabel: `Move ${photo.name} ${word}`, ariaDisabled: String(!(to in photos)) };
      return make("button", properties, sign);
    };
    const remove = () => rearrange(others, `${photo.name} was removed.`, [Math.min(view, others.length - 1), 2]);
    const buttons = [mover("←", "earlier", view - 1, 0), mover("→", "later", view + 1, 1)];
    buttons.push(make("button", { onclick: once(remove), ariaLabel: `Remove ${photo.name}` }, "Remove"));
    const caption = make("figcaption", {}, `${view + 1}. ${photo.name}`);
    const frames = photo.addresses.map((address) => frameOf(address, `Photo ${view + 1}`));
    return make("figure", {}, ...frames, make("div", { className: "row" }, ...buttons), caption);
  });
  part("photos").replaceChildren(...figures);
  part("clear").hidden = !photos.length;
  part("box-choice").hidden = true;
  part("checklist").replaceChildren();
  part("verdict").textContent = "Looking…";
  for (const card of part("answers").children) card.outdate();
  if (focus) (figures[focus[0]]?.querySelectorAll("button")[focus[1]] ?? part("add")).focus();
  say(news);
}

function rearrange(shown, news, focus) {
  part("refused").textContent = "";
  showPhotos(shown, news, focus);
  answerChecklist();
}

/** The bytes are kept, so that a file that is moved afterwards cannot break a later question. */
async function openPhoto(file) {
  const { most_photos, most_bytes } = await about;
  if (photos.length === most_photos) throw new Error(`A set holds at most ${most_photos} photos.`);
  if (photos.reduce((size, photo) => size + photo.bytes.size, file.size) > 0.99 * most_bytes) {
    throw new Error(`A set holds at most ${most_bytes / 1e6} MB.`);
  }
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("Your browser cannot read it. Check that it is still there, and that you may open it.");
  });
  const [bytes, body] = [new Blob([content]), new FormData()];
  body.append("images", bytes);
  const addresses = [];
  for (let pages = 1; addresses.length < pages; ) {
    const response = await call(`preview?page=${addresses.length}`, { method: "POST", body });
    pages = Number(response.headers.get("X-Pages"));
    addresses.push(URL.createObjectURL(await response.blob()));
  }
  return { name: file.name, bytes, addresses };
}

function addFiles(coming) {
  const clearingsBefore = clearings;
  adding = adding.then(async () => {
    const [refusals, before] = [[], photos];
    part("refused").textContent = "";
    for (const file of (await coming).filter(({ name }) => !SYSTEM_FILES.test(name))) {
      const photo = await openPhoto(file).catch((error) => {
        refusals.push(`${file.name} was not added. ${error.message.replace(/^the photo/, "It")}`);
      });
      if (clearings !== clearingsBefore) return;
      if (photo) showPhotos([...photos, photo], `${file.name} is photo ${photos.length + 1}.`);
    }
    const more = refusals.length > 5 ? [`And ${refusals.length - 5} more.`] : [];
    part("refused").textContent = [...refusals.slice(0, 5), ...more].join("\n");
    if (photos !== before) answerChecklist();
  });
}

const byPath = (key) => (a, b) => a[key].localeCompare(b[key], "en", { numeric: true });

async function filesIn(entry) {
  try {
    if (entry.isFile) return [await new Promise((...ends) => entry.file(...ends))];
    const [reader, entries] = [entry.createReader(), []];
    for (let lot; (lot = await new Promise((...ends) => reader.readEntries(...ends))).length; ) entries.push(...lot);
    const shown = entries.filter(({ name }) => !SYSTEM_FILES.test(name));
    return (await Promise.all(shown.sort(byPath("name")).map(filesIn))).flat();
  } catch (error) {
    return [{ name: entry.name, size: 0, arrayBuffer: () => Promise.reject(error) }];
  }
}

function markPhotos(card, { regions, photo_shares = [] }) {
  for (const other of document.querySelectorAll("article")) other.classList.toggle("marked", other === card);
  document.querySelectorAll(".share").forEach((mark) => mark.remove());
  const frames = document.querySelectorAll(".frame");
  for (const [view, share] of photo_shares.entries()) {
    frames[view]?.append(make("span", { className: "share" }, `${percent(share)} of the answer`));
  }
  drawRegions(regions, true);
}

/** `reply` is the server's word on the question, and `answers` are its answers, the best first. */
function answerCard(question, answers, reply, warnings) {
  const { kind, record, regions, photo_shares, unfamiliar } = reply;
  const listed = answers.filter(({ score }, rank) => rank === 0 || score >= LEAST_SHOWN);
  const rows = listed.map((own) => {
    // A confidence means nothing for a question that the model cannot answer.
    const isSilent = own.score === null || unfamiliar || own.interval;
    const sure = isSilent ? [] : [make("progress", { value: own.score, ariaHidden: "true" }), percent(own.score)];
    return make("li", {}, make("span", {}, spelled(own, kind)), ...sure);
  });
  const showWhere = () => (markPhotos(card, reply), part("photos").scrollIntoView({ block: "nearest" }));
  const hasMarks = answers.length && (regions?.length || photo_shares?.length);
  const where = hasMarks && make("button", { onclick: showWhere, ariaLabel: `Show where: ${question}` }, "Show where");
  const card = make(
    "article",
    { hasMarks },
    make("header", {}, make("h3", {}, question), where),
    make("ol", {}, ...rows),
    ...warnings.filter(Boolean).map((text) => make("p", { className: "warning" }, text)),
    record && make("p", { className: "muted" }, record),
  );
  return card;
}

async function send(path, asked, fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  asked.forEach(({ bytes }) => body.append("images", bytes));
  return (await call(path, { method: "POST", body })).json();
}

function answerChecklist() {
  const asked = photos;
  part("verdict").textContent = asked.length ? "Looking…" : "Add photos, and its questions are answered.";
  if (part("whole").hidden || !asked.length) return;
  asking = asking.then(async () => {
    if (asked !== photos) return;
    const { answers = [], message } = await send("checklist", asked, { regions: true }).catch((error) => error);
    if (asked !== photos) return;
    const cards = answers.map((own) =>
      answerCard(own.question, own.answer ? [own] : [], own, [own.needs_person && `A person should look. ${own.reason}`]),
    );
    const doubts = answers.filter(({ needs_person }) => needs_person).length;
    part("verdict").textContent = message ?? `A person should look at ${doubts || "none"} of these ${answers.length}.`;
    part("checklist").replaceChildren(...cards);
    const first = cards.findIndex(({ hasMarks }) => hasMarks);
    if (first >= 0) markPhotos(cards[first], answers[first]);
  });
}

function showAnswer(question, asked, reply) {
  const { answers, reason, declined, unusable, cut_to, photo } = reply;
  const card = answerCard(question, answers, reply, [
    !answers.length && (declined ?? (unusable ? `The reply was ${unusable}.` : "The model is not sure enough to answer.")),
    reason && !declined && `${reason} Do not trust the answer.`,
    cut_to && `The question was cut. The model read only: “${cut_to}”`,
  ]);
  const views = asked.flatMap(({ name, addresses }) => addresses.map((src) => ({ src, alt: name })));
  if (photo !== null) card.querySelector("li span").append(` (${views[photo].alt})`);
  card.outdate = () => {
    if (card.className === "earlier") return;
    card.className = "earlier";
    card.prepend(make("p", { className: "row" }, "About earlier photos:", ...views.map((view) => make("img", view))));
  };
  part("answers").prepend(card);
  if (asked === photos) markPhotos(card, answers.length ? reply : {});
  else card.outdate();
  card.scrollIntoView({ block: "nearest" });
}

/** A question that comes while another is being answered waits for its turn. */
async function ask(question) {
  await adding;
  const [asked, { most_characters }] = [photos, await about];
  const complain = (message) => (say(message), part("status").scrollIntoView({ block: "nearest" }));
  if (!asked.length) return complain("Add a photo first.");
  if (question.length > most_characters) return complain(`A question has at most ${most_characters} characters. Shorten it.`);
  say(waiting++ ? `Looking at ${waiting} questions…` : "Looking…");
  asking = asking.then(async () => {
    const reply = await send("ask", asked, { question }).catch((error) => error);
    say(--waiting ? "Looking…" : "");
    if (reply instanceof Error) complain(`“${question}” was not answered. ${reply.message}`);
    else showAnswer(question, asked, reply);
  });
}

const about = call("about").then((response) => response.json());
about.then(describe, (error) => say(error.message));

part("add").onclick = () => part("files").click();
part("add-folder").onclick = () => part("folder").click();
part("clear").onclick = () => (clearings++, rearrange([], "The photos were cleared.", []));
part("files").onchange = part("folder").onchange = ({ target }) => {
  addFiles([...target.files].sort(byPath("webkitRelativePath")));
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const dropped = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  const lots = dropped.map((item) => (item.webkitGetAsEntry() ? filesIn(item.webkitGetAsEntry()) : [item.getAsFile()]));
  addFiles(Promise.all(lots).then((found) => found.flat()));
};
part("asking").onsubmit = (event) => {
  event.preventDefault();
  ask(part("question").value);
};
