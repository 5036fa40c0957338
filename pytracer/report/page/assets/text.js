// Text from traces and logs reaches the page only through `element` and `plotText`.

const DATA = JSON.parse(document.getElementById("data").textContent);

// The words of the page, in its language. labels.py finds them by these two names.
const filled = (template, fields) => template.replace(/{(\w+)}/g, (whole, name) => fields[name]);
const _ = (template, fields = {}) => filled(DATA.words[template] ?? template, fields);
const _n = (one, several, number, fields = {}) =>
  filled(DATA.words[one] ?? (number === 1 ? one : several), { count: count(number), ...fields });

const ROLES = { culprit: _("culprit"), suspect: _("suspect"), straggler: _("straggler") };

const find = (selector) => document.querySelector(selector);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function button(text, onClick) {
  return Object.assign(element("button", "", text), { type: "button", onclick: onClick });
}

// Plotly reads tags, links included, in the text that it is given.
function plotText(text) {
  return text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
}

const FONT = { family: "system-ui, sans-serif", size: 12 };
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${FONT.size}px ${FONT.family}`;

function fitted(text, pixels) {
  if (pixels < 24) return "";
  const width = ruler.measureText(text).width;
  if (width <= pixels) return text;
  const kept = Math.floor((text.length * (pixels - 14)) / width);
  const space = text.lastIndexOf(" ", kept);
  return kept < 3 ? "" : `${text.slice(0, space > kept / 2 ? space + 1 : kept)}…`;
}

// The longest wording that fits whole. Where there is a choice, a stump says too little.
function fittest(wordings, pixels) {
  if (wordings.length === 1) return fitted(wordings[0], pixels);
  return (pixels > 6 && wordings.find((text) => ruler.measureText(text).width <= pixels)) || "";
}

function wrapped(text, pixels, mostLines) {
  const lines = [""];
  for (const word of text.match(/\s*(?:\p{Script=Han}|[^\s\p{Script=Han}]+)/gu) ?? []) {
    const longer = lines.at(-1) + word;
    const full = lines.at(-1) && ruler.measureText(longer).width > pixels;
    if (full && lines.length < mostLines) lines.push(word.trim());
    else lines[lines.length - 1] = longer;
  }
  return lines;
}

const count = (number) => number.toLocaleString("en-US");

function duration(seconds) {
  if (seconds < 1e-3) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${(seconds * 1e3).toFixed(1)} ms`;
  if (seconds < 120) return `${seconds.toFixed(3)} s`;
  const tenths = Math.round(seconds * 10);
  const hours = tenths >= 36000 ? `${Math.floor(tenths / 36000)} h ` : "";
  return `${hours}${Math.floor(tenths / 600) % 60} min ${((tenths % 600) / 10).toFixed(1)} s`;
}

function place(frameId) {
  const [file, line, name] = DATA.frames[frameId];
  return `${file.split(/[/\\]/).at(-1)}:${line} in ${name}`;
}

const ownPlaces = (stackId) => DATA.stacks[stackId].own.slice(-3).map(place).join("  >  ");

function nameRanks(ranks) {
  if (ranks.length === 1) return `rank ${ranks[0]}`;
  const runs = [];
  for (const rank of ranks) {
    if (runs.at(-1)?.[1] === rank - 1) runs.at(-1)[1] = rank;
    else runs.push([rank, rank]);
  }
  const texts = runs.slice(0, 3).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  const fields = { count: count(ranks.length), listed: texts.join(", ") };
  return runs.length > 3 ? _("{count} ranks: {listed}, …", fields) : _n("rank {listed}", "ranks {listed}", ranks.length, fields);
}

// "0-3, 8" as a test for ranks, which is null for all of them; or what is wrong with it.
function parseRanks(text) {
  const runs = text.replace(/\s*[-–~]\s*/g, "-").split(/[\s,，;]+/).filter(Boolean);
  const matches = runs.map((run) => /^(\d+)(?:-(\d+))?$/.exec(run));
  if (matches.includes(null)) return { problem: _("Type ranks as numbers and ranges, as in 0-3, 8.") };
  const [range, first, last] = matches.find(([, first, last]) => +first > +last) ?? [];
  if (range) return { problem: _("The range {range} is reversed: write {right}.", { range, right: `${last}-${first}` }) };
  return { keeps: runs.length ? (rank) => matches.some(([, first, last]) => rank >= +first && rank <= +(last ?? first)) : null };
}
