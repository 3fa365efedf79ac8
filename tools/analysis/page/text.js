// Figures in words, and elements. Names from the program only ever become text nodes and titles.
const byId = (id) => document.getElementById(id);

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const quiet = (...parts) => element("p", { class: "quiet" }, ...parts);

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const unitOf = (value) => Math.min(4, Math.floor(Math.log2(Math.max(Math.abs(value), 1)) / 10));
const count = (value) => (value + 0).toLocaleString("en-US");
const counted = (value, noun) => `${count(value)} ${noun}${Math.abs(value) === 1 ? "" : "s"}`;
function bytes(value) {
  const scaled = value / 1024 ** unitOf(value);
  return `${Math.abs(scaled) >= 100 ? Math.round(scaled) : +scaled.toPrecision(3)} ${UNITS[unitOf(value)]}`;
}
const signed = (format) => (value) => (value > 0 ? "+" : value < 0 ? "−" : "") + format(Math.abs(value));

function duration(nanoseconds) {
  const unit = Math.min(3, Math.floor(Math.log10(Math.max(nanoseconds, 1)) / 3));
  return `${+(nanoseconds / 1000 ** unit).toPrecision(3)} ${["ns", "µs", "ms", "s"][unit]}`;
}
// With enough digits to tell it from its neighbours in the range.
function instant(nanoseconds, [from, to]) {
  return `${+(nanoseconds / 1e9).toFixed(Math.min(9, Math.max(0, Math.ceil(12 - Math.log10(to - from)))))} s`;
}

// A rounded figure, which shows its every digit under the pointer.
function figure(format, value, isChange = false) {
  const tone = !isChange || value === 0 ? "" : value > 0 ? "more" : "less";
  const title = format === bytes ? counted(value, "byte") : count(value);
  return element("span", { title, class: tone }, (isChange ? signed(format) : format)(value));
}
