import { call, drawRegions, frameOf, make, part, percent, spelled } from "./common.js";

const CANNOT_TELL = "?";
const LOOKING = " The model is looking…";
const BROKEN = "A photo cannot be shown. Reload the page, or skip the set.";
const TIME_TO_SEE = 600; // In milliseconds. A double click or key press is quicker.
const PROGRESS_EVERY = 3000;

// It outlasts a reload, and each tab has its own.
const remembered = (key, otherwise) => JSON.parse(sessionStorage.getItem(key)) ?? otherwise;
const remember = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));
const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== undefined));
const get = async (path, fields = {}) => (await call(`${path}?${query(fields)}`)).json();
const post = (path, content) => call(path, { method: "POST", body: JSON.stringify(content) });
const isTouch = () => matchMedia("(hover: none)").matches;

const tab = remembered("tab", String(Math.random()));
remember("tab", tab);
const dismissed = new Set();
let shown = null; // The set. Its questions also hold their elements, suggestions and state.
let records = new Map(); // By question, how its recent suggestions did.
let isBusy = false;
let readyAt = Infinity;

const draftKey = () => `draft ${shown.content} ${shown.name}`;
const giveTimeToSee = () => (readyAt = performance.now() + TIME_TO_SEE);

// The questions

const watcher = new IntersectionObserver(
  (changes) => {
    for (const { target, intersectionRatio } of changes) target.own.isSeen ||= intersectionRatio > 0.5;
  },
  { threshold: 0.6 },
);

function watch(own) {
  own.isSeen = false;
  watcher.unobserve(own.answers);
  watcher.observe(own.answers);
}

function goTo(own) {
  own.row.scrollIntoView({ block: "nearest" });
  // On a phone, a field's keyboard would cover the photos.
  if (!isTouch()) own.input.focus({ preventScroll: true });
  own.input.select();
  drawRegions(own.suggestion?.regions);
}

function showValue(own) {
  const typed = own.input.value.trim().toLowerCase();
  const begun = own.buttons.filter(({ value }) => typed && value.toLowerCase().startsWith(typed));
  const exact = begun.find(({ value }) => value.toLowerCase() === typed);
  const chosen = exact ?? (own.has_number_keys && begun.length === 1 ? begun[0] : null);
  own.buttons.forEach((button) => (button.ariaPressed = String(button === chosen)));
}

function showNote({ question, kind, suggestion, given, input, note }) {
  const notes = [];
  if (suggestion) {
    const { score, needs_person, interval, unfamiliar } = suggestion;
    const sure = score === null || interval || unfamiliar ? "" : `, ${percent(score)} sure`;
    notes.push(`${needs_person ? "Doubtful" : "Suggested"}: ${spelled(suggestion, kind)}${sure}.`, unfamiliar, records.get(question));
  }
  if (given !== null && input.value !== (given || CANNOT_TELL)) notes.push(`Given before: ${given || "cannot tell"}.`);
  note.textContent = notes.filter(Boolean).join(" ");
}

function onEdit(own) {
  Object.assign(own, { isTouched: true, isSeen: true, insists: false });
  own.input.ariaInvalid = null;
  part("problem").textContent = "";
  showValue(own);
  showNote(own);
  keepDraft();
}

function keepDraft() {
  const touched = shown.questions.filter(({ isTouched }) => isTouched);
  remember(draftKey(), touched.map(({ question, input }) => [question, input.value]));
}

function choose(own, value, next = own) {
  own.input.value = value;
  onEdit(own);
  goTo(next);
}

function questionRow(own, number, draft) {
  const { question, kind, choices, given, is_written, has_number_keys } = own;
  const next = () => shown.questions[number + 1] ?? own;
  const button = (value, text, key) => {
    const properties = { type: "button", tabIndex: -1, value, onclick: () => choose(own, value) };
    return make("button", properties, key && make("kbd", { ariaHidden: "true" }, key), text);
  };
  own.buttons = choices.map((choice, n) => button(choice, choice, has_number_keys && n < 9 && String(n + 1)));
  own.buttons.push(Object.assign(button(CANNOT_TELL, "?"), { ariaLabel: "Cannot tell", title: "Cannot tell" }));
  own.isTouched = draft.has(question);
  own.input = make("input", {
    type: "text",
    id: `answer-${number}`,
    value: draft.get(question) ?? (given === "" ? CANNOT_TELL : (given ?? "")),
    autocapitalize: "off",
    enterKeyHint: "next",
    inputMode: kind.name === "amount" ? "decimal" : "text",
    onfocus: () => (own.input.select(), drawRegions(own.suggestion?.regions)),
    oninput: () => onEdit(own),
    onkeydown: (event) => {
      const { key, target } = event;
      const replacesAll = target.selectionEnd - target.selectionStart === target.value.length;
      const picked = key === CANNOT_TELL ? key : has_number_keys && /^[1-9]$/.test(key) && choices[key - 1];
      if (picked && replacesAll) {
        event.preventDefault();
        choose(own, picked, next());
      } else if (key === "Enter" && isTouch()) {
        event.preventDefault();
        target.blur();
        goTo(next());
      }
    },
  });
  const isClosed = is_written && kind.answers.length > 0;
  const list = make("datalist", { id: `choices-${number}` }, ...choices.map((value) => make("option", { value })));
  if (!has_number_keys && choices.length) own.input.setAttribute("list", list.id);
  own.input.setAttribute("aria-describedby", `note-${number}`);
  own.note = make("p", { id: `note-${number}`, className: "muted" });
  own.answers = make("div", { className: "row", own }, ...own.buttons, own.input, kind.unit, list);
  own.row = make("div", { className: `question ${isClosed ? "closed" : ""}` }, make("label", { htmlFor: own.input.id }, question));
  own.row.append(own.answers, own.note);
  showValue(own);
  showNote(own);
  watch(own);
  return own.row;
}

/** They come after the set, so a slow model holds nobody up, and fill only what is untouched. */
async function addSuggestions(set) {
  part("status").textContent += LOOKING;
  const found = await get("suggestions", { tab, name: set.name }).catch(() => ({}));
  if (set !== shown) return;
  part("status").textContent = part("status").textContent.replace(LOOKING, "");
  for (const own of set.questions.filter(({ question, given }) => given === null && Object.hasOwn(found, question))) {
    own.suggestion = found[own.question];
    own.row.classList.toggle("doubtful", own.suggestion.needs_person);
    showNote(own);
    if (own.isTouched) continue;
    own.input.value = own.suggestion.answer;
    showValue(own);
    watch(own);
    if (readyAt < Infinity) giveTimeToSee();
  }
  const current = set.questions.find(({ input }) => input === document.activeElement) ?? set.questions[0];
  if (!current.isTouched) current.input.select();
  drawRegions(current.suggestion?.regions);
}

// The set

function photoFigure(file, view) {
  if (!file) return make("figure", {}, make("div", { className: "frame" }), make("figcaption", {}, `${view + 1}. No photo`));
  const address = (whole) => `photo?${query({ name: shown.name, content: shown.content, view, whole })}`;
  const onclick = () => {
    const image = Object.assign(part("zoom").lastElementChild, { src: address(true), alt: file });
    part("zoom").replaceChild(image.cloneNode(), image); // The last photo would show while this one loads.
    part("zoom").showModal();
  };
  const button = make("button", { type: "button", onclick }, frameOf(address(), `Photo ${view + 1}, which opens at its full size`));
  return make("figure", {}, button, make("figcaption", {}, `${view + 1}. ${file}`));
}

function showSet(set, news) {
  const draft = new Map(remembered(draftKey(), []));
  const about = [
    set.has_other_photos && "The photos have changed since these answers were given. Check them, and save.",
    set.is_test && "This set is for the test, so it has no suggestions.",
  ];
  part("about-set").textContent = about.filter(Boolean).join(" ");
  part("skip").textContent = set.state !== "open" ? "Leave as it is" : "Skip";
  part("status").textContent = news;
  part("photos").style.setProperty("--columns", Math.ceil(Math.sqrt(set.photos.length)));
  part("photos").replaceChildren(...set.photos.map(photoFigure));
  part("questions").replaceChildren(...set.questions.map((own, n) => questionRow(own, n, draft)));
  goTo(set.questions[0]);
  const loads = [...part("photos").querySelectorAll("img")].map(
    (image) => new Promise((done) => ((image.onload = () => done(true)), (image.onerror = () => done(false)))),
  );
  Promise.all(loads).then((loaded) => {
    if (set !== shown) return;
    set.isBroken = loaded.includes(false);
    if (set.isBroken) part("problem").textContent = BROKEN;
    giveTimeToSee();
  });
  if (!set.is_test && set.questions.some(({ given }) => given === null)) addSuggestions(set);
}

function showRewording({ new: question, old }) {
  const button = (text, from) => {
    const onclick = () => run(() => post("reword", { old: from, new: question }).then(() => open({})));
    return make("p", {}, make("button", { onclick }, text));
  };
  part("screen").replaceChildren(
    make("p", {}, `“${question}” has no answers yet, and some answers are to a question that is no longer asked.`),
    ...old.map((before) => button(`It rewords “${before}”: keep those answers`, before)),
    button("It is a new question", null),
  );
}

/** `wanted` has a set's `name`, and `back` for the one saved before it. Without them, the next set. */
async function open(wanted, news = "") {
  const { set = null, rewording } = await get("set", { tab, ...wanted });
  [shown, readyAt] = [set, Infinity];
  watcher.disconnect();
  part("name").textContent = set?.name ?? (rewording ? "Is this a new question?" : "Every set is labelled.");
  part("set").hidden = !set;
  part("ending").hidden = Boolean(set || rewording);
  part("screen").replaceChildren(set ? "" : news);
  if (set) showSet(set, news);
  else part("name").focus(); // Not a button, which one more Enter would press.
  if (rewording) showRewording(rewording);
  showProgress();
}

/** The saved set leaves first, so that it cannot be saved again if the next one fails to come. */
function moveOn(news) {
  sessionStorage.removeItem(draftKey());
  shown = null;
  return open({}, news);
}

/** `answers` go by question. Without them, the set is skipped. */
async function decide(answers, news) {
  const { name, content, revision, is_test, questions } = shown;
  const suggested = Object.fromEntries(questions.map(({ question, suggestion }) => [question, suggestion?.answer ?? ""]));
  const insists_on = questions.filter(({ insists }) => insists).map(({ question }) => question);
  try {
    await post("decide", { name, content, revision, is_test, answers, suggested, insists_on });
  } catch ({ message, reply }) {
    const doubted = questions.find(({ question }) => question === reply?.question);
    if (doubted) return refuse(Object.assign(doubted, { insists: reply.may_insist }), message);
    if (!reply?.is_conflict) throw new Error(`This set is not saved. ${message} Your answers stay here; save again.`);
    await open({ name }).catch(() => open({}));
    const isSameSet = shown?.name === name && shown.content === content;
    throw new Error(isSameSet ? `${message} The saved answers are under yours. Save again to keep yours.` : `${name} was not saved. ${message}`);
  }
  await moveOn(news);
}

function refuse(own, message) {
  part("problem").textContent = message;
  own.input.ariaInvalid = "true";
  goTo(own);
  giveTimeToSee();
}

function isTooSoon() {
  if (performance.now() >= readyAt) return false;
  if (readyAt < Infinity) giveTimeToSee();
  part("status").textContent = "That came too soon to be meant, so nothing was saved.";
  return true;
}

async function save() {
  if (isTooSoon()) return;
  if (shown.isBroken) throw new Error(BROKEN);
  const answers = shown.questions.map(({ input }) => input.value.trim());
  const unseen = shown.state === "open" && shown.questions.find(({ isSeen }) => !isSeen);
  if (unseen) {
    part("problem").textContent = "Check these questions too, then save.";
    unseen.row.scrollIntoView({ block: "start" });
    goTo(unseen);
    return giveTimeToSee();
  }
  if (answers.includes("")) return refuse(shown.questions[answers.indexOf("")], "Answer this question, or choose ? if you cannot tell.");
  const pairs = shown.questions.map(({ question }, n) => [question, answers[n] === CANNOT_TELL ? "" : answers[n]]);
  await decide(Object.fromEntries(pairs), `Saved ${shown.name}.`);
}

async function skip() {
  if (isTooSoon()) return;
  if (shown.state !== "open") return moveOn(`${shown.name} is as it was.`);
  await decide(null, `Skipped ${shown.name}.`);
}

const back = () => open({ back: true, name: shown?.name });

async function run(step) {
  if (isBusy) return;
  isBusy = true;
  part("problem").textContent = "";
  await step().catch(({ message }) => {
    part("problem").textContent = message;
    if (readyAt < Infinity) giveTimeToSee();
    if (shown) return;
    part("set").hidden = true;
    const again = make("button", { onclick: () => run(() => open({})) }, "Go on");
    part("screen").replaceChildren(make("p", { className: "warning", role: "alert" }, message), again);
  });
  isBusy = false;
}

// Progress, and the saved sets

/** Only where it differs, so that text which a person is selecting stays selected. */
function update(element, children) {
  const text = children.map((child) => child.textContent).join("");
  if (element.textContent !== text) element.replaceChildren(...children);
}

function summaryOf({ saved, files, advice, questions, commands }) {
  const lines = (texts) => texts.filter(Boolean).map((text) => make("p", {}, text));
  return [
    ...lines([`${files[0]} has ${saved[0]} sets for training, and ${files[1]} has ${saved[1]} for the test.`, ...advice]),
    ...questions.flatMap(({ question, record, examples, outlook }) => [
      make("h3", {}, question),
      ...lines([record && `Suggestions: ${record}`, `Examples: ${examples}.`, outlook]),
    ]),
    make("h2", {}, "What to run next"),
    make("pre", {}, commands.join("\n")),
  ];
}

async function showProgress() {
  const progress = await get("progress").catch(() => null);
  if (!progress) return;
  const { sets, saved, skipped, notices, questions } = progress;
  part("counts").textContent = `${saved[0] + saved[1]} of ${sets} sets saved${skipped ? `, ${skipped} skipped` : ""}`;
  for (const id of ["summary", "ending"]) update(part(id), summaryOf(progress));
  const notice = (text) => {
    const onclick = () => (dismissed.add(text), showProgress());
    return make("p", { className: "warning" }, text, make("button", { onclick }, "OK"));
  };
  update(part("notices"), notices.filter((text) => !dismissed.has(text)).map(notice));
  records = new Map(questions.map(({ question, record }) => [question, record]));
  shown?.questions.forEach(showNote);
}

async function search() {
  const words = part("search").value;
  const { count, sets, message } = await get("saved", { words }).catch(({ message }) => ({ sets: [], message }));
  if (words !== part("search").value) return;
  const buttons = sets.map(({ name, state, answers }) => {
    const onclick = () => (part("saved").close(), run(() => open({ name })));
    const about = make("div", { className: "muted" }, `${state}: ${answers.join(", ")}`);
    return make("button", { onclick, disabled: state === "left out" }, name, about);
  });
  part("found-count").textContent = message ?? `${count} found${count > sets.length ? `, of which these are the newest ${sets.length}` : ""}.`;
  part("found").replaceChildren(...buttons);
}

part("deciding").onsubmit = (event) => {
  event.preventDefault();
  if (shown) run(save);
};
part("skip").onclick = () => shown && run(skip);
part("back").onclick = () => run(back);
part("search").oninput = search;
part("show-saved").onclick = () => (part("saved").showModal(), search());
part("show-progress").onclick = () => (part("progress").showModal(), showProgress());
// The keyboard returns to the answers, and not to the button that opened the dialog.
for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = () => shown && goTo(shown.questions[0]);
document.onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const step = event.altKey && !event.ctrlKey && { KeyZ: back, KeyS: shown && skip }[event.code];
  if (!step || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  if (!event.repeat) run(step);
};
setInterval(() => document.hidden || showProgress(), PROGRESS_EVERY);
run(() => open({}));
