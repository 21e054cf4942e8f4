// SPDX-License-Identifier: GPL-2.0
// A known chain. Only its last function calls the runtime, since such calls do not show their target.

const kept = new Array(256);

function fourth(seed) {
  const counts = new Map();
  for (let i = 0; i < 12; i++) {
    const word = 'w' + ((seed + i * i) & 63);
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  kept[seed & 255] = counts;
  return counts.size;
}

function third(x) {
  for (let i = 0; i < 200; i++) x = (Math.imul(x, 29) + i) & 0xffffff;
  return fourth(x) + x;
}

function second(x) {
  for (let i = 0; i < 200; i++) x = (Math.imul(x, 31) ^ i) & 0xffffff;
  return third(x) + 1;
}

function first(x) {
  for (let i = 0; i < 200; i++) x = (Math.imul(x, 37) - i) & 0xffffff;
  return second(x) + 1;
}

function main() {
  for (let round = 0, x = 1; ; round = (round + 1) & 0xfffffff) {
    x = first(x + round);
    if (round === 20000) require('fs').writeSync(1, 'ready\n');
  }
}

setImmediate(main);
