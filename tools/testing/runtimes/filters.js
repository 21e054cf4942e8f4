// SPDX-License-Identifier: GPL-2.0
// As in a web server: a chain of 30 filters, around ordinary work of the library. It prints a line
// after each batch.

function serve(query) {
  const sums = new Map();
  for (const pair of query.split('&')) {
    const [key, value] = pair.split('=');
    sums.set(key, (sums.get(key) ?? 0) + Number(value));
  }
  const lines = [...sums].map(([key, sum]) => `${key.toUpperCase()}: ${sum}`);
  return JSON.stringify(lines.sort()).length;
}

const kinds = [
  next => query => next(query) + 1,
  next => query => next(query) ^ query.length,
  next => query => (query === '' ? 0 : next(query) * 3) & 0xffffff,
  next => query => next(query) >> 1,
  next => query => next(query) - query.charCodeAt(0),
];
let chain = serve;
for (let i = 0; i < 30; i++) chain = kinds[i % kinds.length](chain);

function batch(seed) {
  for (let i = 0; i < 200; i++) {
    let query = 'id=' + i;
    for (let key = 0; key < 8; key++) query += `&key${(seed >>> key) & 7}=${key * i}`;
    seed = (seed + chain(query)) & 0xffffff;
  }
  return seed;
}

for (let round = 0, seed = 1; ; round++) {
  seed = batch(seed);
  if (round >= 100) require('fs').writeSync(1, round === 100 ? 'ready\n' : '\n');
}
