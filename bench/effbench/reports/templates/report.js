"use strict";
// Names come from users. They reach the page through textContent, and Plotly's own markup through plain().

const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const shortened = (name) => (name.length > 34 ? `${name.slice(0, 19)}…${name.slice(-14)}` : name);
const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const colourOf = (method) => (data.colours[method] === "black" ? themed("ink") : data.colours[method]);
const least = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best), items[0]);
const distinct = (items) => [...new Set(items)];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const AXES = {
  latency: { button: "Latency", title: "Latency of one call (ms)", option: "--max-latency", perUnit: 1 },
  energy: { button: "Energy", title: "Energy per image (mJ)", option: "--max-energy", perUnit: 1 },
  size: { button: "Size", title: "File size (MB)", option: "--max-size", perUnit: 1e6 },
  macs: { button: "MACs", title: "Multiply-adds (millions)" },
  top1: { title: "Top-1 accuracy (%)" },
};
const SYMBOLS = new Map([
  ["float32", ["circle", "●"]], ["float16", ["diamond", "◆"]], ["int8", ["square", "■"]], ["w8a8", ["triangle-up", "▲"]],
  ["w4a8", ["triangle-down", "▼"]], ["w4a4", ["cross", "✚"]], ["w3a3", ["x", "✖"]],
]);
const symbolOf = (precision) => SYMBOLS.get(precision) ?? ["star", "★"];
const CROWDED_FROM_POINTS = 30;
const LOG_FROM_RANGE = 6;
const ROUNDING = 1e-9;

const state = { section: null, axis: "latency", hiddenMethods: new Set(), limits: new Map(), picked: null };
const isShown = (point) => !state.hiddenMethods.has(point.method);
const upward = (points) => (points.some((point) => point.top1) ? "top1" : state.axis === "size" ? "latency" : "size");

// Tables

class Grid {
  constructor(box) {
    this.body = box.querySelector("tbody");
    this.rows = [...this.body.rows];
    this.headers = [...box.querySelectorAll("th")];
    this.room = Number(box.dataset.shown);
    this.wanted = () => true;
    this.urgency = null; // Until the reader sorts, it decides which rows there is room for.
    this.more = element("button", { className: "more", type: "button" });
    this.more.onclick = () => {
      this.room += 200;
      this.page();
    };
    box.querySelector(".scroll").after(this.more);
    this.headers.forEach((header, column) => {
      header.replaceChildren(element("button", { type: "button", onclick: () => this.sort(column) }, header.textContent));
    });
    this.page();
  }

  sort(column) {
    const sign = this.headers[column].ariaSort === "ascending" ? -1 : 1;
    this.headers.forEach((header) => header.removeAttribute("aria-sort"));
    this.headers[column].ariaSort = sign > 0 ? "ascending" : "descending";
    const { compare } = new Intl.Collator(undefined, { numeric: true });
    const keyed = this.rows.map((row) => {
      const text = row.cells[column].textContent;
      return { row, text, value: column ? parseFloat(text.replaceAll(",", "")) : NaN };
    });
    const between = (a, b) => (isNaN(a.value - b.value) ? compare(a.text, b.text) : a.value - b.value);
    keyed.sort((a, b) => !a.text - !b.text || sign * between(a, b)); // Empty cells come last either way.
    this.rows = keyed.map(({ row }) => row);
    this.urgency = null;
    this.page();
  }

  // Only the rows in view are in the document, which keeps thousands of them cheap.
  page() {
    const wanted = this.rows.filter(this.wanted);
    const first = new Set((this.urgency ? [...wanted].sort((a, b) => this.urgency(b) - this.urgency(a)) : wanted).slice(0, this.room));
    const shown = wanted.filter((row) => first.has(row) || row.classList.contains("picked"));
    shown.forEach((row) => (row.hidden = false));
    this.body.replaceChildren(...shown);
    const left = wanted.length - shown.length;
    this.more.hidden = !left;
    this.more.textContent = left > 200 ? `Show 200 more of ${left.toLocaleString("en")}` : `Show ${left} more`;
  }
}

function prepare(section) {
  for (const box of section.box.querySelectorAll(".grid")) {
    const grid = new Grid(box);
    if (box.classList.contains("variants")) section.grid = grid;
  }
  section.points.forEach((point, index) => (point.row = section.grid.rows[index]));
  const points = new Map(section.points.map((point) => [point.row, point]));
  section.grid.wanted = (row) => isShown(points.get(row));
  section.grid.urgency = (row) => {
    const { role, fits, front } = points.get(row);
    return 4 * Boolean(role) + 2 * fits + front;
  };
}

// Limits

const isFloor = (quantity) => quantity.unit === "%";

function fits(point) {
  return [...state.limits].every(([quantity, limit]) => {
    const figure = point.cautious[data.quantities.indexOf(quantity)];
    if (figure === null) return false;
    const [ours, allowed] = isFloor(quantity) ? [100 - figure, 100 - limit.value] : [figure, limit.value];
    return ours <= allowed * (1 + ROUNDING);
  });
}

function limitControl(quantity, index) {
  const figures = state.section.points.map((point) => point.cautious[index]).filter((figure) => figure !== null);
  if (!figures.length) {
    state.limits.delete(quantity);
    return [];
  }
  const bytes = extent(figures)[0] < 1e6 ? ["kB", 1e3] : ["MB", 1e6];
  const [unit, factor] = quantity.unit === "bytes" ? bytes : [quantity.unit, 1];
  // A notch for each variant, rounded so that the variant just fits. The far end is no limit.
  const notch = (figure) => {
    if (isFloor(quantity)) return Math.floor(figure * 10) / 10;
    const step = 10 ** (Math.floor(Math.log10(figure / factor || 1)) - 2);
    return Number((Math.ceil(figure / factor / step) * step).toPrecision(4));
  };
  const notches = distinct(figures.map(notch)).sort((a, b) => a - b);
  notches.splice(isFloor(quantity) ? 0 : notches.length, 0, "");
  const name = `${quantity.name === "p99" ? "p99" : quantity.name[0].toUpperCase() + quantity.name.slice(1)} ${isFloor(quantity) ? "≥" : "≤"}`;
  const typed = element("input", { type: "number", min: 0, step: "any", placeholder: "any", name: quantity.option, ariaLabel: `${name} in ${unit}` });
  const slider = element("input", { type: "range", min: 0, max: notches.length - 1, ariaLabel: name });
  if (isFloor(quantity)) typed.max = 100;
  const follow = () => {
    const distance = (step) => (typed.value === "" ? Number(step !== "") : step === "" ? Infinity : Math.abs(step - typed.value));
    slider.value = notches.indexOf(least(notches, distance));
  };
  const apply = () => {
    if (typed.value === "" || !typed.validity.valid) state.limits.delete(quantity);
    else state.limits.set(quantity, { value: typed.value * factor, text: `${Number(typed.value)}${unit}` });
    soon();
  };
  typed.oninput = () => (follow(), apply());
  slider.oninput = () => ((typed.value = notches[slider.value]), apply());
  if (state.limits.has(quantity)) typed.value = Number((state.limits.get(quantity).value / factor).toPrecision(12));
  follow();
  return element("div", { className: "limit" }, element("span", {}, name), typed, element("span", {}, unit), slider);
}

function command() {
  const { folders, options, needs, suffix } = state.section;
  const quoted = (word) => (/^[\w%+,./:=@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  // The folder may have moved since the page was written. On this machine's disk, its address says where to.
  const onDisk = location.protocol === "file:" && !location.host;
  const place = (folder) => {
    if (!onDisk) return folder.startsWith(".") ? folder : `./${folder}`;
    const address = new URL(`${folder.split("/").map(encodeURIComponent).join("/")}/`, location.href);
    return decodeURIComponent(address.pathname).replace(/(.)\/$/, "$1");
  };
  const limits = data.quantities.filter((q) => state.limits.has(q)).flatMap((q) => [q.option, state.limits.get(q).text]);
  const words = [...folders.map(place), ...Object.entries(options).flat(), ...limits, ...needs, "-o", `model${suffix}`];
  return ["bench", "pick", ...words].flatMap((word, index) => [index ? " " : "", element("span", {}, quoted(word))]);
}

function choose() {
  const { points, grid } = state.section;
  const isScored = points.some((point) => point.top1);
  const fitting = points.filter((point) => (point.fits = fits(point) && (Boolean(point.top1) || !isScored)));
  const prefer = [...state.limits.keys()].every(isFloor) || !isScored ? "latency" : "accuracy";
  state.picked = state.limits.size ? least(fitting, (point) => point.ranks[prefer]) : points.find((point) => point.verdict);
  const best = `${fitting.length.toLocaleString("en")} of ${points.length.toLocaleString("en")} fit. ` +
    (prefer === "latency" ? "The fastest is " : "The most accurate on the validation images is ");
  const opening = state.limits.size ? best : "Without limits, the command hands over the verdict’s ";
  $("outcome").replaceChildren(...(state.picked ? [opening, element("b", {}, state.picked.name), "."] : ["Nothing fits. The command names the nearest miss."]));
  $("command").replaceChildren(...command());
  for (const point of points) {
    point.row.classList.toggle("outside", !point.fits);
    point.row.classList.toggle("picked", point === state.picked);
  }
  grid.page();
}

// Plots

const extent = (values) => [least(values, (value) => value), least(values, (value) => -value)];
const isLog = (values) => Boolean(values) && extent(values)[1] > LOG_FROM_RANGE * extent(values)[0];
// Plotly takes ranges and labels on a log axis as logarithms.
const placing = (values) => (isLog(values) ? Math.log10 : (value) => value);

function draw(box, traces, across, up, more = {}) {
  const axis = ({ title, values, ...rest }) => ({
    title: { text: title, standoff: 8 },
    type: isLog(values) ? "log" : "linear", tickformat: ",.6~r",
    gridcolor: themed("line"), zeroline: false, automargin: true, ...rest,
  });
  const touched = matchMedia("(pointer: coarse)").matches; // There, a drag must scroll the page.
  const layout = {
    xaxis: axis(across), yaxis: axis(up), margin: { l: 10, r: 10, t: 28, b: 10 }, showlegend: false,
    paper_bgcolor: themed("paper"), plot_bgcolor: themed("paper"), dragmode: touched ? false : "zoom", hovermode: "closest",
    font: { family: "system-ui, sans-serif", size: 12, color: themed("muted") },
    hoverlabel: { bgcolor: themed("panel"), font: { color: themed("ink") }, align: "left" },
    modebar: { bgcolor: themed("paper"), color: themed("muted"), activecolor: themed("accent") }, ...more,
  };
  const buttons = [["zoomIn2d", "zoomOut2d", "autoScale2d", "toImage"]];
  return Plotly.react(box, traces, layout, { responsive: true, displaylogo: false, showTips: false, modeBarButtons: buttons, displayModeBar: box.id === "front" && "hover" });
}

function described(point) {
  const headers = state.section.grid.headers;
  const figures = [...point.row.cells].map((cell, column) => [headers[column].textContent, cell.textContent]).slice(1);
  const lines = figures.filter(([, text]) => text).map(([header, text]) => plain(`${header}: ${text}`));
  return [`<b>${plain(point.name)}</b>`, plain(`${point.method}, ${point.precision}`), ...lines].join("<br>");
}

// A trace for each look: Plotly styles a whole trace far faster than its points one by one.
function marks(points, x, y, isFaint = () => false) {
  const crowded = points.length >= CROWDED_FROM_POINTS;
  const groups = new Map();
  for (const point of [...points].sort((a, b) => a.front - b.front)) {
    const key = JSON.stringify([point.method, point.precision, point.front, isFaint(point)]);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(point);
  }
  return [...groups.values()].map((group) => {
    const [first] = group;
    const colour = colourOf(first.method);
    return {
      x: group.map(x), y: group.map(y), mode: "markers", opacity: isFaint(first) ? 0.3 : 1,
      text: group.map((point) => (point.description ??= described(point))), hoverinfo: "text", hoverlabel: { bordercolor: colour },
      marker: {
        symbol: symbolOf(first.precision)[0], size: crowded && !first.front ? 7 : 10,
        color: first.front ? colour : themed("paper"), line: { color: colour, width: 1.3 },
      },
    };
  });
}

const decoration = (pairs, style) => ({ x: pairs.map(([x]) => x), y: pairs.map(([, y]) => y), hoverinfo: "skip", ...style });

// The points that no cheaper one matches in accuracy.
function staircase(points, across) {
  let best = -Infinity;
  const scored = points.filter((point) => point.top1 && point[across]);
  scored.sort((a, b) => a[across][0] - b[across][0] || b.top1[0] - a.top1[0]);
  return scored.filter((point) => point.top1[0] > best && ((best = point.top1[0]), true));
}

function accuracyRange(scores, floor) {
  const [bottom, top] = extent(scores);
  if (floor === null || !(bottom < floor)) return {};
  const margin = 0.08 * (top - floor) + 1;
  return top > floor ? { range: [floor - margin, top + 1.5 * margin] } : {};
}

function intervalBars(points, across, up) {
  const ends = points.flatMap((point) => {
    const [[x, left = x, right = x], [y, low = y, high = y]] = [point[across], point[up]];
    return [[left, y], [right, y], [], [x, low], [x, high], []];
  });
  return decoration(ends, { mode: "lines", opacity: 0.35, line: { color: themed("muted"), width: 1 } });
}

function publishedMarks(quoted) {
  return decoration(quoted.map((q) => [q.macs / 1e6, q.top1_pct]), {
    name: "published", mode: "markers", marker: { symbol: "x-thin", size: 9, line: { color: themed("ink"), width: 2 } },
    text: quoted.map((q) => `<b>${plain(q.name)}</b><br>${q.top1_pct}%, as published, not measured here<br>${plain(q.source)}`),
    hoverinfo: "text",
  });
}

// Each role has a height of its own, so that the labels miss each other. `share` is how far across the point lies.
function label(point, x, y, share) {
  const isPick = point === state.picked;
  return {
    x, y, text: isPick ? `<b>${plain(shortened(point.name))}</b>` : point.role, standoff: isPick ? 11 : 6,
    ax: 0, ay: isPick ? -52 : point.role === "reference" ? 30 : -28, xanchor: share < 0.25 ? "left" : share < 0.7 ? "center" : "right",
    arrowhead: 0, arrowwidth: 1, arrowcolor: themed("muted"), font: { color: themed(isPick ? "accent" : "ink") }, bgcolor: themed("paper"),
  };
}

function showKey(points, quoted, hiddenBelow) {
  $("key").textContent = [
    `${distinct(points.map((point) => `${symbolOf(point.precision)[1]}\u00a0${point.precision}`)).sort().join(", ")}.`,
    "Filled marks are on the front, and the ring is the pick. Bars are 95% intervals.",
    points.some((point) => point.starts.length) ? "Dashes are other random starts." : "",
    quoted.length ? "Thin crosses are published figures, not measured here." : "",
    !quoted.length && data.published.length ? "Published figures are drawn against MACs." : "",
    hiddenBelow ? `${hiddenBelow} more below: the plot’s autoscale button shows all.` : "",
  ].join(" ");
}

function drawFront() {
  const { section, axis, picked } = state;
  const up = upward(section.points);
  const points = section.points.filter((point) => isShown(point) && point[axis] && point[up]);
  const quoted = axis === "macs" && up === "top1" ? data.published : [];
  const at = (point) => [point[axis][0], point[up][0]];
  const steps = staircase(points, axis);
  const ringed = points.filter((point) => point === picked);
  const named = distinct([...ringed, ...points.filter((point) => point.role && point.role !== "verdict")]);
  const barred = points.length < CROWDED_FROM_POINTS ? points : distinct([...steps, ...named]);
  const starts = points.flatMap((point) => point.starts.map((score) => [point[axis][0], score]));
  const traces = [
    intervalBars(barred.filter((point) => point.fits), axis, up),
    decoration(steps.map(at), { mode: "lines", line: { color: themed("muted"), width: 1.5, shape: "hv" } }),
    decoration(starts, { mode: "markers", marker: { symbol: "line-ew", size: 6, line: { color: themed("muted"), width: 1 } } }),
    ...marks(points, (point) => point[axis][0], (point) => point[up][0], (point) => !point.fits),
    decoration(ringed.map(at), { mode: "markers", marker: { symbol: "circle-open", size: 22, color: themed("accent"), line: { width: 2 } } }),
    publishedMarks(quoted),
  ];

  const xs = [...points.map((point) => point[axis][0]), ...quoted.map((q) => q.macs / 1e6)];
  const ys = [...points.map((point) => point[up][0]), ...quoted.map((q) => q.top1_pct)];
  const rising = { title: AXES[up].title, ...(up === "top1" ? accuracyRange(ys, section.floor) : { values: ys }) };
  const [placeX, placeY] = [placing(xs), placing(rising.values)];
  const [left, right] = extent([...xs, ...barred.flatMap((point) => point[axis])]).map(placeX);
  const margin = 0.06 * (right - left || right);
  const across = { title: AXES[axis].title, values: xs, ...(xs.length ? { range: [left - margin, right + margin] } : {}) };
  const annotations = named.map(at).map(([x, y], index) => label(named[index], placeX(x), placeY(y), (placeX(x) - left) / (right - left || 1)));
  const limit = state.limits.get(data.quantities.find((quantity) => quantity.option === AXES[axis].option));
  const wall = limit?.value / AXES[axis].perUnit;
  const line = { color: themed("accent"), width: 1.5, dash: "dash" };
  const shapes = wall ? [{ type: "line", x0: wall, x1: wall, yref: "paper", y0: 0, y1: 1, line }] : [];
  showKey(points, quoted, ys.filter((y) => y < rising.range?.[0]).length);
  return draw($("front"), traces, across, rising, { annotations, shapes, uirevision: `${section.heading} ${axis}` });
}

function drawMacs() {
  const box = state.section.box.querySelector(".macs");
  if (!box) return;
  const reference = state.section.points.find((point) => point.role === "reference");
  const points = state.section.points.filter((point) => point.macs && isShown(point));
  const promised = (point) => reference.macs[0] / point.macs[0];
  const ends = [1, ...points.map(promised)];
  const diagonal = extent(ends).map((end) => [end, end]);
  const traces = [
    decoration(diagonal, { mode: "lines", line: { color: themed("muted"), width: 1, dash: "dash" } }),
    ...marks(points, promised, (point) => point.speedup[0]),
  ];
  const values = [...ends, ...points.map((point) => point.speedup[0])];
  const axis = (title) => ({ title, values, ticksuffix: "x" });
  return draw(box, traces, axis("Speed-up that MACs promise (dashed)"), axis("Measured speed-up"));
}

function drawFronts() {
  if (!$("fronts")) return;
  const sections = distinct([...data.featured.map((index) => data.sections[index]), state.section]);
  const fronts = sections.map((section) => staircase(section.points, "latency"));
  $("fronts").hidden = !fronts.some((front) => front.length);
  if ($("fronts").hidden) return;
  const traces = sections.map((section, index) => ({
    x: fronts[index].map((point) => point.latency[0]), y: fronts[index].map((point) => point.top1[0]), name: plain(section.heading),
    text: fronts[index].map((point) => `<b>${plain(point.name)}</b><br>${plain(section.heading)}`), hoverinfo: "text",
    mode: "lines+markers", line: { shape: "hv", color: data.palette[index] ?? themed("ink") },
  }));
  const floors = sections.map((section) => section.floor);
  const range = accuracyRange(traces.flatMap((trace) => trace.y), floors.includes(null) ? null : Math.min(...floors));
  const more = { showlegend: true, legend: { orientation: "h", y: 1.02, yanchor: "bottom", font: { size: 11 } }, height: 360 + 20 * sections.length };
  $("fronts").style.height = `${more.height}px`;
  return draw($("fronts"), traces, { title: AXES.latency.title, values: traces.flatMap((trace) => trace.x) }, { title: AXES.top1.title, ...range }, more);
}

// Controls

// A slider's figures follow at once, and the plot when the browser has shown them.
let waiting = null;
function soon() {
  choose();
  document.body.ariaBusy = "true";
  clearTimeout(waiting);
  waiting = setTimeout(async () => {
    await drawFront();
    document.body.ariaBusy = "false";
  }, state.section.points.length > 500 ? 120 : 0);
}

function toggle(text, pressed, onclick) {
  return element("button", { type: "button", ariaPressed: String(pressed), onclick }, text);
}

function showChoices() {
  const { points } = state.section;
  const axes = Object.keys(AXES).filter((axis) => AXES[axis].button && points.some((point) => point[axis]));
  if (!axes.includes(state.axis)) state.axis = "latency";
  $("axes").replaceChildren(...axes.map((axis) => toggle(AXES[axis].button, axis === state.axis, ({ target }) => {
    state.axis = axis;
    for (const button of $("axes").children) button.ariaPressed = String(button === target);
    soon();
  })));
  const present = new Set(points.map((point) => point.method));
  $("methods").replaceChildren(...Object.keys(data.colours).filter((method) => present.has(method)).map((method) => {
    const button = toggle(method, !state.hiddenMethods.has(method), () => {
      if (!state.hiddenMethods.delete(method)) state.hiddenMethods.add(method);
      button.ariaPressed = String(!state.hiddenMethods.has(method));
      soon();
      whenSeen(state.section.box.querySelector(".macs"), drawMacs);
    });
    button.style.setProperty("--colour", colourOf(method));
    return button;
  }));
  $("limits").replaceChildren(...data.quantities.flatMap(limitControl));
}

// Plots further down are drawn as they come near.
const undrawn = new Map();
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    undrawn.get(target)();
  }
}, { rootMargin: "600px" });

function whenSeen(box, drawIt) {
  if (!box) return;
  undrawn.set(box, drawIt);
  watcher.observe(box);
}

function show() {
  const section = (state.section = data.sections[$("condition")?.selectedIndex ?? 0]);
  for (const other of data.sections) other.box.hidden = other !== section;
  if (!section.grid) prepare(section);
  $("remote").hidden = !section.remote;
  showChoices();
  soon();
  whenSeen(section.box.querySelector(".macs"), drawMacs);
  whenSeen($("fronts"), drawFronts);
}

document.querySelectorAll("[data-section]").forEach((box, index) => (data.sections[index].box = box));
document.querySelectorAll("body > .grid").forEach((box) => new Grid(box));
$("condition")?.addEventListener("change", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
$("clear").onclick = () => (state.limits.clear(), show());
$("copy").onclick = () => {
  getSelection().selectAllChildren($("command")); // Which is all that can be done where there is no clipboard.
  navigator.clipboard?.writeText($("command").textContent).catch(() => {});
};
document.body.classList.add("scripted");
show();
