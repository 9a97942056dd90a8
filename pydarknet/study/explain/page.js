const ROLES = ["responsible", "promoted", "ignored", "background"];
const ENTRIES = ["x", "y", "w", "h", "objectness", ...data.names];
const ANCHOR = data.anchors.length ? "anchor" : "box"; // YOLOv1 has no anchors
const chosen = { head: 0, location: 0 };

function number(value) {
  if (value === null) return "–";
  if (value === 0) return "0";
  return Math.abs(value) < 0.001 ? value.toExponential(2) : value.toFixed(4);
}

const truthName = (t) => `truth ${t} (${data.names[data.truths[t].class]})`;
const pixels = (w, h) => `${Math.round(w)}×${Math.round(h)}`;
const headName = (at) => `Head ${at}: ${pixels(data.heads[at].columns, data.heads[at].rows)} cells`;
const locate = (head, n, row, column) => (n * head.rows + row) * head.columns + column;

function place(head, location) {
  const plane = head.rows * head.columns;
  return { n: Math.floor(location / plane), row: Math.floor((location % plane) / head.columns), column: location % head.columns };
}

// Pictures, in the pixels of the network's input

function outline([x, y, w, h], kind) {
  if (w === null || h === null) return []; // it overflowed
  const { width, height } = data;
  return svg("rect", { class: kind, x: (x - w / 2) * width, y: (y - h / 2) * height, width: w * width, height: h * height });
}

function strip(head, location, role) {
  const { n, row, column } = place(head, location);
  const w = data.width / head.columns, h = data.height / head.rows, share = w / head.mask.length;
  return svg("rect", { class: `mark ${role}`, x: column * w + n * share, y: row * h, width: share, height: h });
}

function drawTruth(t) {
  const [x, y, w, h] = data.truths[t].box, size = data.width / 45;
  const corner = { x: (x - w / 2) * data.width + size / 4, y: (y - h / 2) * data.height + size };
  return [outline(data.truths[t].box, "truth"), svg("text", { ...corner, "font-size": size }, t)];
}

function picture(head, marks, truths) {
  const { width, height } = data;
  let lines = "";
  for (let i = 1; i < head.columns; i++) lines += `M${(i * width) / head.columns} 0V${height}`;
  for (let j = 1; j < head.rows; j++) lines += `M0 ${(j * height) / head.rows}H${width}`;
  return svg("svg", { viewBox: `0 0 ${width} ${height}` },
    svg("image", { href: data.picture, width, height }),
    svg("path", { class: "lines", d: lines }),
    marks, truths.map(drawTruth));
}

// Slots

function chooseSlot(at, location) {
  if (at !== chosen.head || !byId("chosen")) showHead(at);
  Object.assign(chosen, { head: at, location });
  showSlot();
}

function mostTrained(head, locations) {
  const rank = (location) => ROLES.indexOf(head.slots[location].role);
  return locations.reduce((best, location) => (rank(location) < rank(best) ? location : best));
}

function chooseCell(row, column) {
  const head = data.heads[chosen.head];
  if (row < 0 || row >= head.rows || column < 0 || column >= head.columns) return;
  chooseSlot(chosen.head, mostTrained(head, head.mask.map((_, n) => locate(head, n, row, column))));
}

const chooseHead = (at) => chooseSlot(at, mostTrained(data.heads[at], [...data.heads[at].slots.keys()]));

function showHead(at) {
  const head = data.heads[at];
  fill("heads", data.heads.map((other, k) => button(k === at, () => chooseHead(k), `${headName(k)}, layer ${other.layer}`)));
  const marks = head.slots.map((slot, location) => (slot.role === "background" ? [] : strip(head, location, slot.role)));
  const drawn = picture(head, marks, [...data.truths.keys()]);
  const click = (event) => {
    const { left, top, width, height } = drawn.getBoundingClientRect();
    chooseCell(Math.floor(((event.clientY - top) / height) * head.rows), Math.floor(((event.clientX - left) / width) * head.columns));
  };
  fill("grid", make(drawn, { click }, [svg("g", { id: "chosen" })]));
  const count = (role) => head.slots.filter((slot) => slot.role === role).length;
  fill("legend",
    ROLES.map((role) => html("li", { class: `swatch ${role}` }, `${count(role)} ${role}`)),
    html("li", {}, html("small", {}, "White boxes are truths. The dashed one is the chosen slot's prediction.")));
}

function reason(head, slot) {
  const { ignore_thresh, truth_thresh } = head.options;
  const overlap = slot.best_truth === null
    ? "Its predicted box touches no truth."
    : `Its predicted box best overlaps ${truthName(slot.best_truth)}, with IoU ${slot.best_iou.toFixed(3)}.`;
  if (slot.role === "promoted") return `${overlap} That is above truth_thresh = ${truth_thresh}, so it is trained on that truth.`;
  if (slot.role === "ignored") return `${overlap} That is above ignore_thresh = ${ignore_thresh}, so it is not punished.`;
  if (slot.role === "background") return `No truth chose this slot, so its objectness is pushed towards 0. ${overlap}`;
  const claims = data.truths.flatMap((truth, t) => {
    const claim = truth.slots.find((own) => own.head === chosen.head && own.location === chosen.location);
    return claim ? [truthName(t) + (claim.lost_to === null ? "" : ", which lost the box")] : [];
  });
  return `Chosen by ${claims.join(", and by ")}. ${overlap}`;
}

function showSlot() {
  const head = data.heads[chosen.head], slot = head.slots[chosen.location];
  const { n, row, column } = place(head, chosen.location);
  const cell = [(column + 0.5) / head.columns, (row + 0.5) / head.rows, 1 / head.columns, 1 / head.rows];
  fill("chosen", outline(cell, "cell"), outline(slot.box, "prediction"));

  const anchors = head.mask.map((anchor, k) => {
    const location = locate(head, k, row, column);
    const shape = data.anchors.find((own) => own.anchor === anchor && own.heads.includes(chosen.head));
    const name = `${ANCHOR} ${anchor}${shape ? `: ${pixels(shape.w, shape.h)}` : ""}`;
    const label = html("span", { class: `swatch ${head.slots[location].role}` }, name);
    return button(k === n, () => chooseSlot(chosen.head, location), label);
  });
  const rows = slot.entries.map((entry, k) =>
    html("tr", {}, td(entry), words("td", ENTRIES[entry]), td(slot.entry_index[k]),
      ["output", "target", "weight", "delta"].map((name) => td(number(slot[name][k])))));
  const unlisted = ENTRIES.length - slot.entries.length;
  fill("slot",
    html("h3", {}, `Row ${row}, column ${column}, location ${chosen.location}: ${slot.role}`),
    html("div", { class: "buttons" }, anchors),
    html("p", {}, reason(head, slot)),
    html("div", { class: "scroll" }, table([th("entry"), th(), ["entry_index", "output", "target", "weight", "delta"].map((name) => th(name))], rows)),
    unlisted ? html("p", {}, html("small", {}, `The other ${unlisted} classes are less likely. Their deltas are 0 too.`)) : []);
}

function moveByKey(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step) return;
  event.preventDefault();
  const { row, column } = place(data.heads[chosen.head], chosen.location);
  chooseCell(row + step[0], column + step[1]);
}

// Cost

function showCosts() {
  const { heads } = data;
  fill("cost-note", `A head's cost is ${heads[0].cost_is}. Training prints the mean over the heads: ${data.loss.toFixed(6)}. `,
    "The deltas are the negative gradient of the function on the right.");
  const columns = (kind) => heads.map((_, at) => th(kind, html("small", {}, `head ${at}`)));
  const cell = (value, total) => html("td", { class: "heat", style: `--share: ${total ? value / total : 0}` }, number(value));
  const descended = heads.map((head) => sum(Object.values(head.parts).map((part) => part.descended)));
  const rows = Object.entries(heads[0].parts).map(([name, { formula }]) =>
    html("tr", {}, words("td", name),
      heads.map((head) => cell(head.parts[name].cost, head.cost)), td(),
      heads.map((head, at) => cell(head.parts[name].descended, descended[at])), words("td", formula)));
  const totals = html("tr", { class: "sum" }, words("td", "sum"),
    heads.map((head) => td(number(head.cost))), td(), descended.map((value) => td(number(value))), td());
  fill("costs", table([words("th", "part"), columns("cost"), th(), columns("objective"), words("th", "terms")], [rows, totals]));
}

// Truths

const anchorColumns = () => data.anchors.map(({ anchor, w, h, heads }) =>
  th(`anchor ${anchor}`, html("small", {}, pixels(w, h)), html("small", {}, heads.length ? `head ${heads}` : "unused")));

function slotLink({ head, anchor, row, column, location, lost_to }) {
  const click = () => {
    chooseSlot(head, location);
    byId("heads").scrollIntoView();
  };
  const lost = lost_to === null ? [] : html("span", { class: "lost" }, `lost to truth ${lost_to} `);
  return [html("button", { click }, `head ${head}, ${ANCHOR} ${anchor}, row ${row}, column ${column}`), lost];
}

function slotLinks(slots) {
  if (!slots.length) return html("span", { class: "lost" }, "none: this truth is not learnt");
  if (slots.length === 1) return slotLink(slots[0]);
  return html("details", {}, html("summary", {}, `${slots.length} slots`), slots.map((slot) => html("div", {}, slotLink(slot))));
}

function showTruths() {
  const rows = data.truths.map((truth, t) =>
    html("tr", {}, td(t), words("td", data.names[truth.class]), td(pixels(truth.box[2] * data.width, truth.box[3] * data.height)),
      truth.ious.map((iou, at) =>
        html("td", { class: truth.winners.includes(at) ? "heat winner" : "heat", style: `--share: ${iou}` }, iou.toFixed(2))),
      words("td", slotLinks(truth.slots))));
  const header = [th("truth"), words("th", "class"), th("pixels"), anchorColumns(), words("th", "slot")];
  fill("truths", rows.length ? table(header, rows) : html("p", {}, "The image has no boxes."));
}

// The two assignments

function ratios(truth) {
  const fits = (at) => truth.yolov5.some(({ head, anchor }) => anchor === data.anchors[at].anchor && data.anchors[at].heads.includes(head));
  const line = (name, values, taken) => html("tr", {}, words("td", name),
    values.map((value, at) => html("td", { class: taken(at) ? "winner" : "" }, value.toFixed(2))));
  return table([th(), anchorColumns()], [
    line("YOLOv3: the greatest IoU", truth.ious, (at) => truth.winners.includes(at)),
    line(`YOLOv5: every ratio below ${data.anchor_t}`, truth.ratios, fits),
  ]);
}

function showComparison() {
  const { value } = byId("compared");
  const shown = value === "all" ? [...data.truths.keys()] : [Number(value)];
  fill("ratios", value === "all" ? [] : ratios(data.truths[value]));
  const figure = (head, at, rule, name) => {
    const places = shown.flatMap((t) => data.truths[t][rule]).filter((own) => own.head === at);
    const locations = [...new Set(places.map((own) => own.location))];
    const caption = `${headName(at)}. ${name} takes ${locations.length} slot${locations.length === 1 ? "" : "s"}.`;
    const marks = locations.map((location) => strip(head, location, "responsible"));
    return html("figure", {}, html("figcaption", {}, caption), picture(head, marks, shown));
  };
  fill("comparison", data.heads.map((head, at) =>
    html("div", { class: "pair" }, figure(head, at, "yolov3", "YOLOv3"), figure(head, at, "yolov5", "YOLOv5"))));
}

document.title = `${data.about.Image}: pydarknet explain`;
fill("about", Object.entries(data.about).map(([name, fact]) => [html("dt", {}, name), html("dd", {}, fact)]));
fill("compared", html("option", { value: "all" }, "all truths"), data.truths.map((_, t) => html("option", { value: t }, truthName(t))));
byId("compared").addEventListener("change", showComparison);
byId("grid").addEventListener("keydown", moveByKey);
chooseHead(data.truths.flatMap((truth) => truth.slots)[0]?.head ?? 0);
showCosts();
showTruths();
for (const node of document.querySelectorAll(data.anchors.length ? ".no-anchors" : ".anchors")) node.remove();
if (data.anchors.length) showComparison();
