// Looks up what permlab's layer gave for each order of the words. It computes only the distance between two vectors.
const numbers = JSON.parse(document.getElementById("numbers").textContent);
const sections = [...document.querySelectorAll(".sentence")];
const orders = numbers.starts.map(order => [...order]);
const picked = sections.map(() => null);

function element(parent, tag, text) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

function glossed(parent, tag, word) {
  const made = element(parent, tag, numbers.words[word]);
  element(made, "small", numbers.glosses[word]);
  return made;
}

function square(row, value) {
  const cell = element(row, "td", value.toFixed(2).replace("-0.00", "0.00"));
  const strength = Math.min(1, Math.abs(value));
  cell.style.background = `rgba(${value > 0 ? "8, 64, 140" : "178, 24, 43"}, ${strength})`;
  cell.style.color = strength > 0.55 ? "#fff" : "";
}

function showWords(index) {
  const box = sections[index].querySelector(".words");
  box.replaceChildren();
  orders[index].forEach((word, position) => {
    const button = glossed(box, "button", word);
    button.setAttribute("aria-pressed", picked[index] === position);
    button.onclick = () => {
      const [order, other] = [orders[index], picked[index]];
      if (other !== null) [order[position], order[other]] = [order[other], order[position]];
      picked[index] = other === null ? position : null;
      show();
      box.children[position].focus();
    };
  });
}

function showLayer(index, variant) {
  const order = orders[index];
  const at = numbers.orders.findIndex(each => each.join() === order.join());
  const [map, vector] = sections[index].querySelectorAll("tbody");
  map.replaceChildren();
  const heading = map.insertRow();
  element(heading, "th", "");
  order.forEach(word => glossed(heading, "th", word));
  order.forEach((word, position) => {
    const row = map.insertRow();
    glossed(row, "th", word);
    variant.weights[at].slice(position * order.length, (position + 1) * order.length).forEach(weight => square(row, weight / 100));
  });
  const pooled = variant.pooled[at].map(value => value / numbers.unit);
  vector.replaceChildren();
  for (const half of [pooled.slice(0, pooled.length / 2), pooled.slice(pooled.length / 2)]) {
    const row = vector.insertRow();
    half.forEach(value => square(row, value));
  }
  return pooled;
}

function show() {
  const variant = numbers.variants[document.querySelector("[name=variant]:checked").value];
  const [first, second] = sections.map((_, index) => (showWords(index), showLayer(index, variant)));
  const gap = Math.hypot(...first.map((value, column) => value - second[column]));
  const reading =
    orders[0].join() === orders[1].join() ? "The sentences are the same."
    : gap < 5e-4 ? "No classifier on top can tell these two orders apart."
    : "A classifier on top can tell these two orders apart.";
  document.getElementById("gap").textContent = `The two pooled vectors lie ${gap.toFixed(3)} apart. ${reading}`;
  document.getElementById("explanation").textContent = variant.explanation;
}

sections.forEach((section, index) => {
  const actions = {
    reverse: () => orders[index].reverse(),
    shuffle: () => [...numbers.orders[Math.floor(Math.random() * numbers.orders.length)]],
    reset: () => [...numbers.starts[index]],
  };
  for (const button of section.querySelectorAll("[data-action]")) {
    button.onclick = () => {
      [orders[index], picked[index]] = [actions[button.dataset.action](), null];
      show();
    };
  }
});
document.querySelector("fieldset").onchange = show;
show();
