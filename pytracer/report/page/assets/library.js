// Unpacks what library.py packs. The page's policy lets only that very script run.

const BASE_85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;.=>?@^_`{|}~";

const inflated = (bytes) => new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));

async function loadPlotly() {
  const { textContent: digits, dataset } = find("#plotly");
  const values = new Uint8Array(128);
  [...BASE_85].forEach((digit, value) => (values[digit.charCodeAt(0)] = value));
  const words = new DataView(new ArrayBuffer((digits.length / 5) * 4));
  for (let at = 0; at < digits.length; at += 5) {
    let word = 0;
    for (let next = at; next < at + 5; next += 1) word = word * 85 + values[digits.charCodeAt(next)];
    words.setUint32((at / 5) * 4, word);
  }
  document.head.append(element("script", "", await inflated(words.buffer.slice(0, +dataset.bytes)).text()));
}
