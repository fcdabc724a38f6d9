// Lets people paste an error into the search box, by standing between the theme and its search worker.
// It must load before the theme's own script.
(() => {
  const [SETUP, QUERY, RESULT] = [0, 2, 3];
  const TYPED_WORDS = 4; // anything longer was pasted
  const MOST_WORDS = 60;

  // The theme reads - + : ^ ~ * and quotes as operators, so `--local-rank=0` would exclude the page that explains it.
  function plainWords(query) {
    const words = query.toLowerCase().match(/\w+/g) ?? [];
    if (words.length <= TYPED_WORDS) return words.join(" ");
    // Ranks, ports and times differ in every log, and a short word matches every word that it begins.
    const telling = [...new Set(words)].filter((word) => word.length > 2 && !/^\d+$/.test(word));
    // A traceback ends with its cause. `^1` asks for the whole word.
    return telling.slice(-MOST_WORDS).map((word) => `${word}^1`).join(" ");
  }

  // The theme's ranking ignores word order, which is what tells one error from the next.
  function wordPairs(text) {
    const words = text.toLowerCase().match(/[a-z_]+| -\d+/g) ?? []; // of numbers, only exit codes stay the same
    return new Set(words.slice(1).map((word, index) => `${words[index]} ${word}`));
  }

  const pageOf = (section) => section.location.split("#")[0];

  function knownErrors(sections) {
    return sections
      .filter((section) => /^rules\/.*#what-you-see$/.test(section.location))
      .flatMap((section) =>
        [...new DOMParser().parseFromString(section.text, "text/html").querySelectorAll("li")].map((error) => ({
          page: pageOf(section),
          pairs: wordPairs(error.textContent),
        })),
      );
  }

  // For each page whose error the query holds most of, or is a piece of, how closely it matches.
  function likeness(query, errors) {
    const asked = wordPairs(query);
    const scores = new Map();
    for (const { page, pairs } of errors) {
      const shared = [...pairs].filter((pair) => asked.has(pair)).length;
      if (shared > 0.6 * pairs.size || (shared >= TYPED_WORDS && shared > 0.6 * asked.size)) {
        scores.set(page, Math.max(scores.get(page) ?? 0, shared ** 2 / pairs.size));
      }
    }
    return scores;
  }

  window.Worker = class extends Worker {
    #errors = [];
    #unanswered = [];

    constructor(...parameters) {
      super(...parameters);
      this.addEventListener("message", ({ data: message }) => {
        if (message?.type !== RESULT) return;
        const scores = likeness(this.#unanswered.shift(), this.#errors);
        const score = ([section]) => scores.get(pageOf(section)) ?? 0;
        message.data.items.sort((one, other) => score(other) - score(one));
      });
    }

    postMessage(message, ...rest) {
      if (message?.type === SETUP) this.#errors = knownErrors(message.data.docs);
      if (message?.type !== QUERY) return super.postMessage(message, ...rest);
      this.#unanswered.push(message.data);
      return super.postMessage({ ...message, data: plainWords(message.data) }, ...rest);
    }
  };

  // The theme searches when a key is released, which pasting with a mouse or a thumb never does.
  const box = document.querySelector("[data-md-component=search-query]");
  box.placeholder = "Search, or paste an error";
  box.addEventListener("input", () => box.dispatchEvent(new KeyboardEvent("keyup")));
})();
