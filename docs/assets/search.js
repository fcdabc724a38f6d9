// Lets people paste an error into the search box.
//
// The theme's search reads - + : ^ ~ * and quotes as operators, so `--local-rank=0` would exclude the very page
// that explains it. Queries are therefore reduced to plain words on their way to the search worker.
(() => {
  const QUERY_MESSAGE = 2;
  const TYPED_WORDS = 4; // anything longer was pasted
  const MOST_WORDS = 60;

  function plainWords(query) {
    const words = query.toLowerCase().match(/\w+/g) ?? [];
    if (words.length <= TYPED_WORDS) return words.join(" ");
    // Ranks, ports and times differ in every log, and a short word matches every word that it begins.
    const telling = [...new Set(words)].filter((word) => word.length > 2 && !/^\d+$/.test(word));
    // A traceback ends with its cause. `^1` asks for the whole word.
    return telling.slice(-MOST_WORDS).map((word) => `${word}^1`).join(" ");
  }

  const post = Worker.prototype.postMessage;
  Worker.prototype.postMessage = function (message, ...rest) {
    const plain = message?.type === QUERY_MESSAGE ? { ...message, data: plainWords(message.data) } : message;
    return post.call(this, plain, ...rest);
  };

  // The theme searches when a key is released, which pasting with a mouse or a thumb never does.
  const box = document.querySelector("[data-md-component=search-query]");
  box.placeholder = "Search, or paste an error";
  box.addEventListener("input", () => box.dispatchEvent(new KeyboardEvent("keyup")));
})();
