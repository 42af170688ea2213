// One counterexample at a time: what it changes in the input, and in the answer.

const MOST_LOGITS = 14;

const valueOf = (heading, row) =>
  data.columns.find((column) => column.heading === heading)?.values[row] ?? null;

function about({ row, claim, what, margins: [before, after], confirmed }) {
  const [input, radius] = [valueOf("input", row), valueOf("radius", row)];
  const where = [valueOf("model", row), input !== null && `input ${input}`, valueOf("name", row), valueOf("norm", row)];
  if (radius !== null) where.push(`radius ${exactly(radius)}`);
  const place = where.filter(Boolean).join(", ");
  return (
    `${valueOf("id", row)}${place && ` (${place})`}. ` +
    `It breaks the claim that ${claim}${what ? `, with ${what}` : ""}. ` +
    `The margin goes from ${short(before)} to ${short(after)}.` +
    (confirmed === false ? " It holds in exact arithmetic; a float32 run does not confirm it." : "")
  );
}

function frames({ distances }) {
  const [count, label] = [distances.length, "Frames moved"];
  const moved = distances.filter((distance) => distance > 0).length;
  const chart = plot({ count, low: 0, high: largest(distances), height: 150, label }, (x, y, room) =>
    bars(distances, x, y, Math.min(room * 0.7, 40), 0, "changed"),
  );
  return [caption(label, `${commas(moved)} of ${commas(count)}, and how far`), chart];
}

function logits({ label, classes, rival, steps, logits: both }) {
  if (steps) return twoLines(steps.name, "by step", steps.lines, 150, (k) => String(steps.at[k]));
  const focus = label ?? Number(rival.match(/^output (\d+)/)?.[1]);
  const rank = (k) => (k === focus ? Number.MAX_VALUE : Math.max(both[0][k], both[1][k]));
  const all = indices(both[0].length);
  const kept = [...all].sort((a, b) => rank(b) - rank(a)).slice(0, MOST_LOGITS).sort((a, b) => a - b);
  const [before, after] = both.map((values) => kept.map((k) => values[k]));
  const values = [0, ...before, ...after];
  const title = label === null ? "Outputs" : "Logits";
  const frame = { count: kept.length, low: smallest(values), high: largest(values), height: 150 };
  const letters = Math.floor(56 / kept.length);
  // A single logit is class 1's, against zero.
  const name = (k) => (all.length > 1 ? (classes[kept[k]] ?? String(kept[k])).slice(0, letters) : "");
  const chart = plot({ ...frame, label: title, name }, (x, y, room) => {
    const width = Math.min(room * 0.36, 30);
    const reading = (k) => `${classes[kept[k] + (all.length === 1)] ?? kept[k]}: ${short(before[k])} clean, ${short(after[k])} changed`;
    return [
      bars(before, x, y, width, -width / 2, "clean"),
      bars(after, x, y, width, width / 2, "changed"),
      ...tips(kept.length, x, room, 150, reading),
    ];
  });
  const which = kept.length < all.length && `${kept.length} leading, of ${commas(all.length)}`;
  const raw = label === null && "perhaps before a final sigmoid or softmax";
  return [caption(title, [raw, which].filter(Boolean).join("; "), keys()), chart];
}

function showCase(number) {
  const found = data.cases[number];
  byId("case-title").textContent = found.title;
  byId("case-about").textContent = about(found);
  byId("case-sequences").replaceChildren(...sequences(found));
  byId("case-frames").replaceChildren(...frames(found));
  byId("case-logits").replaceChildren(...logits(found));
  const place = `${commas(number + 1)} of ${commas(data.cases.length)}, smallest change first`;
  showPlace("case", place, number, data.cases.length, showCase);
}

/** Sets the words and the two buttons that lead through `count` things. */
function showPlace(name, words, number, count, show) {
  byId(`${name}-place`).textContent = words;
  for (const [side, other] of [["previous", number - 1], ["next", number + 1]]) {
    const button = byId(`${name}-${side}`);
    button.disabled = other < 0 || other >= count;
    button.onclick = () => show(other);
  }
}

if (data.cases.length) showCase(0);
