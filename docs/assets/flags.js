// Browsers break lines after hyphens, and `--` at the end of a line reads as another argument.
// This adds no character, so what is copied stays the same.
function keepFlagsWhole(code) {
  const walker = document.createTreeWalker(code, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((each) => each.data.includes("--"))) {
    const whole = (start) => Object.assign(document.createElement("span"), { className: "flag", textContent: start });
    text.replaceWith(...text.data.split(/(--\w)/).map((piece, index) => (index % 2 ? whole(piece) : piece)));
  }
}

document.querySelectorAll(".md-typeset code").forEach(keepFlagsWhole);
