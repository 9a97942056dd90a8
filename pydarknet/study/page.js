"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

// Building blocks. Children that are strings become text, never markup.

function make(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => make(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const td = (...children) => html("td", {}, children);
const th = (...children) => html("th", {}, children);
const words = (tag, ...children) => html(tag, { class: "words" }, children);
const button = (pressed, click, ...children) => html("button", { "aria-pressed": pressed, click }, children);
const table = (header, rows) => html("table", {}, html("thead", {}, html("tr", {}, header)), html("tbody", {}, rows));
const sum = (values) => values.reduce((a, b) => a + b, 0);

function fill(id, ...children) {
  byId(id).replaceChildren();
  make(byId(id), {}, children);
}
