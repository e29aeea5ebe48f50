// Draws what the model gave for some rows. It computes nothing but colours.
const page = JSON.parse(document.getElementById("rows").textContent);
const [kinds, rows, heads, enlarge] = ["kind", "row", "heads", "enlarge"].map(id => document.getElementById(id));
const LABEL = 13; // pixels
let layer = 0, head = 0;

function element(parent, tag, text = "") {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

const visible = text => text.replace(/^ $/, "␣").replace(/: $|:  /, ": ␣").replaceAll("\n", "↵");
const kindOf = row => page.kinds[Number(row.wrong)];

function fromHalf(bits) {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

function weightsOf(map, head) {
  map.values ??= Array.from(new Uint16Array(Uint8Array.from(atob(map.weights), each => each.charCodeAt(0)).buffer), fromHalf);
  const size = map.queries.length * map.keys.length;
  return map.values.slice(head * size, (head + 1) * size);
}

const largestOf = values => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);

function paint(canvas, map, weights, largest) {
  [canvas.width, canvas.height] = [map.keys.length, map.queries.length];
  const image = new ImageData(canvas.width, canvas.height);
  weights.forEach((weight, at) => {
    const strength = Math.sqrt(Math.abs(weight) / (largest || 1));
    const end = weight < 0 ? [178, 24, 43] : [8, 48, 107];
    image.data.set([...end.map(each => 255 - strength * (255 - each)), 255], 4 * at);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function showElements(section, version) {
  section.querySelector(".says").textContent = version.says;
  const box = section.querySelector(".elements");
  box.replaceChildren();
  box.classList.toggle("marked", Boolean(version.is_marked));
  version.elements.forEach((text, at) => {
    const [chip, [answer, label] = []] = [element(box, "span"), version.tags[at] ?? undefined];
    chip.title = `position ${version.start + at}`;
    element(chip, "samp", visible(text));
    if (answer !== undefined) element(chip, "i", visible(answer));
    if (label != null) element(chip, "b", visible(label));
    chip.classList.toggle("wrong", label != null);
    chip.classList.toggle("first", version.start + at === version.first_error);
  });
  const first = box.querySelector(".first");
  if (first) box.scrollTop = first.offsetTop - box.offsetTop - 60;
}

// A query's label starts with its position. In a pooled map, a line covers the positions up to the next line's.
function markLine(figure, map, position, cell) {
  const at = position === null ? -1 : map.queries.findIndex(name => position - parseInt(name) >= 0 && position - parseInt(name) < map.query_block);
  const mark = figure.querySelector(".error-line");
  mark.hidden = at < 0;
  Object.assign(mark.style, { top: `${at * cell}px`, height: `${cell}px` });
  if (at < 0) return;
  const label = figure.querySelector(".queries").children[at];
  label.textContent = visible(map.queries[at]);
  label.className = "first";
}

function showMap(figure, map, weights, largest, firstError) {
  const longest = Math.max(map.keys.length, map.queries.length);
  const room = figure.clientWidth - 7.3 * Math.max(...map.queries.map(each => each.length)) - 10;
  const cell = Math.min(30, Math.max(room / longest, enlarge.checked ? LABEL : 0));
  const step = Math.ceil(LABEL / cell - 1e-6);
  for (const [name, size] of [["keys", "width"], ["queries", "height"]]) {
    const axis = figure.querySelector(`.${name}`);
    axis.replaceChildren();
    map[name].forEach((text, at) => {
      const label = element(axis, "div", at % step ? "" : visible(text));
      Object.assign(label.style, { [size]: `${cell}px`, lineHeight: `${cell}px` });
    });
  }
  const [canvas, reading] = [figure.querySelector("canvas"), figure.querySelector(".reading")];
  paint(canvas, map, weights, largest);
  Object.assign(canvas.style, { width: `${cell * map.keys.length}px`, height: `${cell * map.queries.length}px` });
  markLine(figure, map, firstError, cell);
  reading.textContent = "Point at a square for its weight.";
  canvas.onpointermove = canvas.onpointerdown = event => {
    const within = (offset, names) => Math.max(0, Math.min(names.length - 1, Math.floor(offset / cell)));
    const [query, key] = [within(event.offsetY, map.queries), within(event.offsetX, map.keys)];
    const weight = weights[query * map.keys.length + key].toPrecision(3);
    reading.textContent = `“${visible(map.queries[query])}” looks at “${visible(map.keys[key])}” with the weight ${weight}`;
  };
  return step;
}

function showAttention() {
  const row = page.rows[rows.value];
  const layers = row.versions[0].maps;
  document.getElementById("attention").hidden = !layers.length;
  if (!layers.length) return;
  if (!(head < layers[layer]?.heads)) layer = head = 0;
  for (const button of heads.querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.ariaLabel === `layer ${layer + 1}, head ${head + 1}`);
  }
  const maps = row.versions.map(version => version.maps[layer]);
  const weights = maps.map(map => weightsOf(map, head));
  const largest = largestOf(weights.flat());
  const [step] = [...document.querySelectorAll(".map")].map((figure, at) => showMap(figure, maps[at], weights[at], largest, row.versions[at].first_error));
  enlarge.closest("p").hidden = step === 1 && !enlarge.checked;
  document.getElementById("about-maps").textContent = [
    `Layer ${layer + 1}, head ${head + 1}. Each line shows how much the element on its left looks at each element above.`,
    `Each label starts with the element's position. White is 0 and the darkest blue ${largest.toPrecision(2)}, on a square-root scale.`,
    document.querySelector(".error-line").hidden ? "" : "The red frame marks the line of the first error.",
    row.length > page.longest ? `These maps cover only the first ${page.longest} of the row's ${row.length} elements.` : "",
    maps[0].block > 1 ? `The row is long, so each square covers up to ${maps[0].block} queries and keys, and has the label of the first. Its weight is summed over the keys and averaged over the queries.` : "",
    step > 1 ? `Only one label in ${step} is shown.` : "",
  ].join(" ");
}

function showRow() {
  const row = page.rows[rows.value];
  const [own] = row.versions;
  document.querySelectorAll(".version").forEach((section, at) => showElements(section, row.versions[at]));
  document.getElementById("about-elements").textContent = [
    own.tags.length ? "The model's answer is under each element, and the right answer is under each wrong one. The shuffled row's answers are not marked." : "",
    own.elements.length < row.length ? `Only ${own.elements.length} of the row's ${row.length} elements are shown, from position ${own.start}. The shuffled row is shown from position 0.` : "",
  ].join(" ");
  heads.replaceChildren();
  own.maps.forEach((map, ofLayer) => {
    const line = element(heads, "div");
    element(line, "span", `Layer ${ofLayer + 1}`);
    for (let ofHead = 0; ofHead < map.heads; ofHead++) {
      const [button, weights] = [element(line, "button", `head ${ofHead + 1}`), weightsOf(map, ofHead)];
      button.ariaLabel = `layer ${ofLayer + 1}, head ${ofHead + 1}`;
      paint(element(button, "canvas"), map, weights, largestOf(weights));
      button.onclick = () => { [layer, head] = [ofLayer, ofHead]; showAttention(); };
    }
  });
  showAttention();
}

function listRows() {
  rows.replaceChildren();
  page.rows.forEach((row, at) => {
    const kind = row.wrong === null ? "" : `: ${kindOf(row)}`;
    if (kinds.value === "all" || kinds.value === kindOf(row)) element(rows, "option", `${row.set}, ${row.name}${kind}`).value = at;
  });
  showRow();
}

for (const kind of new Set(["all", ...page.rows.filter(row => row.wrong !== null).map(kindOf)])) element(kinds, "option", kind);
kinds.onchange = listRows;
rows.onchange = showRow;
enlarge.onchange = onresize = showAttention;
listRows();
