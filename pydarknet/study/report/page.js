const KINDS = {
  correct: "correct",
  wrong_class: "wrong class",
  loose_box: "loose box",
  duplicate: "duplicate",
  background: "background",
  low_score: "low score",
  undetected: "undetected",
};
const MEANINGS = {
  false_positives: {
    wrong_class: "on a label of another class",
    loose_box: "near a label of its class, but too far off to count",
    duplicate: "on an object that another box has found",
    background: "where nothing is labelled",
  },
  missed: {
    wrong_class: "detected as another class",
    loose_box: "detected by a box too far off to count",
    low_score: "detected, but under the threshold",
    undetected: "no detection fits it",
  },
};
const ADVICE = {
  wrong_class: "Check the labels of these classes, or add pictures that tell them apart.",
  loose_box: "Check that the labels are drawn alike, train longer, or enlarge the network's input.",
  duplicate: "Train longer, or raise the threshold.",
  background: "If these are real objects, their labels are missing, and the detector is better than its score: " +
    "label them. If they are not, train with more pictures of such backgrounds.",
};

const count = (value) => value.toLocaleString("en");
const percent = (part, whole = 1, digits = 1) => (whole ? `${((100 * part) / whole).toFixed(digits)}%` : "–");
const total = (kinds) => sum(Object.values(kinds));
const className = (id) => data.classes[id].name;
const clipped = (text) => html("span", { class: "name", title: text }, text);
const swatch = (kind, text = KINDS[kind]) => html("span", { class: `swatch ${kind}` }, text);
const countCell = (value, attributes = {}) => html("td", attributes, html("span", { class: value ? "" : "zero" }, count(value)));

// Pictures

function describe(box) {
  const score = box.score === null ? "" : ` ${box.score.toFixed(2)}`;
  return `${className(box.class)}${score}: ${KINDS[box.kind]}`;
}

function picture({ picture, width, height }, boxes) {
  const outlines = boxes.map((box) => {
    const [x, y, w, h] = box.in_picture ?? box.box;
    const place = { x: (x - w / 2) * width, y: (y - h / 2) * height, width: w * width, height: h * height };
    return svg("rect", { class: `box ${box.kind}`, ...place }, svg("title", {}, describe(box)));
  });
  return svg("svg", { viewBox: `0 0 ${width} ${height}` }, svg("image", { href: picture, width, height }), outlines);
}

function labelRow(id, [x, y, w, h]) {
  const [left, top, right, bottom] = [x - w / 2, y - h / 2, x + w / 2, y + h / 2].map((edge) => Math.min(Math.max(edge, 0), 1));
  const box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top];
  return html("code", {}, [id, ...box.map((value) => value.toFixed(5))].join(" "));
}

function crop(example, caption = className(example.class), row = []) {
  const summary = html("summary", { title: example.image }, picture(example, [example]), `${caption} ${example.score.toFixed(2)}`);
  return html("details", {}, summary, html("p", {}, example.image, row));
}

function worstImage(image) {
  const side = (title, boxes) => html("figure", {}, picture(image, boxes.toReversed()), html("figcaption", {}, title));
  return [
    html("h3", {}, image.image),
    html("div", { class: "pair" },
      side(`Labels: ${count(image.missed)} missed`, image.truths),
      side(`Detections: ${count(image.false_positives)} false`, image.detections)),
  ];
}

// Charts, with both axes from 0 to 1

function chart(axis, lines, mark) {
  const X = (x) => 35 + 350 * x, Y = (y) => 230 - 220 * y;
  const rule = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1: X(x1), y1: Y(y1), x2: X(x2), y2: Y(y2) });
  const grid = [0, 0.2, 0.4, 0.6, 0.8, 1].map((at) => [
    rule("rule", at, 0, at, 1), svg("text", { x: X(at), y: 245 }, at),
    rule("rule", 0, at, 1, at), svg("text", { x: 20, y: Y(at) + 4 }, at),
  ]);
  const drawn = Object.entries(lines).map(([kind, points]) =>
    svg("polyline", { class: kind, points: points.map(([x, y]) => `${X(x)},${Y(y)}`).join(" ") }));
  return svg("svg", { viewBox: "0 0 400 265" }, grid, svg("text", { x: X(0.5), y: 261 }, axis),
    mark === undefined ? [] : rule("mark", mark, 0, mark, 1), drawn);
}

function showCurve(id) {
  const { name, ap, precisions } = data.classes[id];
  const precision = precisions.map((value, at) => [at / (precisions.length - 1), value]);
  fill("curve", html("figcaption", {}, `Precision of ${name}: AP ${percent(ap)}`), chart("recall", { precision }));
  for (const node of byId("classes").querySelectorAll("button")) node.ariaPressed = node.value === String(id);
}

function showThresholds() {
  const line = (key) => data.thresholds.filter((row) => key !== "precision" || row.recall).map((row) => [row.thresh, row[key]]);
  fill("thresholds",
    html("figcaption", {}, "All classes: ", swatch("precision", "precision"), swatch("recall", "recall"), swatch("f1", "F1")),
    chart("threshold", { precision: line("precision"), recall: line("recall"), f1: line("f1") }, data.best?.thresh));
}

// Sections

function showFigures() {
  const figure = (value, meaning) => html("div", {}, html("strong", {}, value), html("small", {}, meaning));
  const at = `at -thresh ${data.thresh}`;
  fill("about", Object.entries(data.about).map(([term, text]) => [html("dt", {}, term), html("dd", {}, text)]));
  fill("figures",
    figure(percent(data.map, 1, 2), `mAP at IoU ${data.iou_thresh}, on ${count(data.images)} images`),
    figure(count(data.correct), `of ${count(data.truths)} labels found ${at}`),
    figure(count(total(data.false_positives)), `false positives ${at}`),
    data.best ? figure(`-thresh ${data.best.thresh}`, `gives the best F1, ${data.best.f1.toFixed(2)}`) : [],
    data.unreadable ? figure(count(data.unreadable), "unreadable images, whose labels count as missed") : []);
}

function showLargestGroup() {
  const group = data.largest_group, all = total(data.false_positives);
  if (!group) return;
  const share = `${count(group.count)} of ${count(all)} false positives (${percent(group.count, all, 0)})`;
  const sample = group.examples.length < group.count ? "An even sample of them" : "All of them";
  fill("largest",
    html("h2", {}, `${share} are “${className(group.class)}” ${MEANINGS.false_positives[group.kind]}`),
    html("p", {}, `${sample}, from the most confident to the least. ${ADVICE[group.kind]}`),
    html("div", { class: "crops" }, group.examples.map((example) => crop(example))));
}

function showKinds(key, title) {
  const all = total(data[key]);
  const rows = Object.entries(data[key]).map(([kind, value]) => html("tr", {},
    words("td", KINDS[kind]),
    countCell(value),
    html("td", { class: `bar ${kind}` }, html("div", { style: `width: ${(100 * value) / (all || 1)}%` })),
    html("td", { class: "meaning" }, MEANINGS[key][kind])));
  fill(key, html("h3", {}, `${title}: ${count(all)}`), html("table", {}, html("tbody", {}, rows)));
}

const OUTCOMES = ["labels", "precision", "recall", ...Object.keys(data.false_positives).map((kind) => KINDS[kind]), "missed"];
const outcomes = (group) => [
  countCell(group.truths),
  td(percent(group.correct, group.correct + total(group.false_positives))),
  td(percent(group.correct, group.truths)),
  [...Object.values(group.false_positives), total(group.missed)].map((value) => countCell(value)),
];

function showClasses() {
  const rank = (id) => (data.classes[id].truths ? data.classes[id].ap : 2); // those without labels go last
  const ids = [...data.classes.keys()].sort((a, b) => rank(a) - rank(b));
  const rows = ids.map((id) => {
    const { name, ap, best } = data.classes[id];
    return html("tr", {},
      words("td", html("button", { value: id, click: () => showCurve(id) }, clipped(name))),
      td(percent(ap)), outcomes(data.classes[id]), td(best?.f1.toFixed(2) ?? "–"), td(best?.thresh.toFixed(2) ?? "–"));
  });
  fill("classes", table([words("th", "class"), ["AP", ...OUTCOMES, "best F1", "at -thresh"].map((title) => th(title))], rows));
  showCurve(ids[0]);
}

function showSizes() {
  const rows = data.sizes.map((size, at) => {
    const next = data.sizes[at + 1];
    const range = next ? `${size.side} to ${next.side}` : `${size.side} or more`;
    return size.truths + total(size.false_positives) ? html("tr", {}, words("td", range), outcomes(size)) : [];
  });
  fill("sizes", table([words("th", "size"), OUTCOMES.map((title) => th(title))], rows));
}

function showConfusion() {
  const { axis, counts } = data.confusion;
  const title = (entry, none) => clipped(entry === null ? none : entry === "others" ? "all other classes" : className(entry));
  const rows = counts.map((row, r) => html("tr", {}, words("th", title(axis[r], "no label")), row.map((value, c) =>
    axis[r] === null && axis[c] === null ? td() :
      countCell(value, { class: r !== c ? "background" : axis[r] === "others" ? "others" : "correct", style: `--share: ${value / (sum(row) || 1)}` }))));
  fill("confusion", table([th(), axis.map((entry) => th(title(entry, "no detection")))], rows));
}

showFigures();
showLargestGroup();
showKinds("false_positives", "False positives");
showKinds("missed", "Missed labels");
showClasses();
showThresholds();
showSizes();
showConfusion();
fill("missing_labels", data.missing_labels.map((box) => crop(box, className(box.class), labelRow(box.class, box.box))));
fill("wrong_labels", data.wrong_labels.map((box) =>
  crop(box, `${className(box.class)}, detected as ${className(box.other_class)}`, labelRow(box.other_class, box.box))));
fill("legend", Object.keys(KINDS).map((kind) => [swatch(kind), " "]));
fill("worst_images", data.worst_images.map(worstImage));
