// A click on a heading sorts by that column, and a second click reverses the order. Cells without a number come last.
for (const table of document.querySelectorAll("table.data")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.onclick = () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      const text = row => row.cells[column].textContent;
      const number = row => parseFloat(text(row).replace(/^\(/, ""));
      const compare = (first, second) =>
        isNaN(number(first)) - isNaN(number(second)) ||
        sign * (number(first) - number(second) || text(first).localeCompare(text(second)));
      table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compare));
      headings.forEach(each => each.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    };
  });
}
