// A clean sequence and its changed twin, as images or as lines.

const [ALL_LINES, MOST_LINES] = [12, 3];
const [DOWN, STILL, UP] = [[21, 101, 168], [248, 248, 248], [217, 106, 0]];

/** Values that drawings.py packed as evenly spaced codes of one or two bytes. */
function unpacked({ low, step, bytes, codes }) {
  const text = atob(codes);
  const code = (at) => text.charCodeAt(at) + (bytes === 2 ? 256 * text.charCodeAt(at + 1) : 0);
  return Float64Array.from(indices(text.length / bytes), (k) => low + step * code(k * bytes));
}

function picture(title, remark, height, width, colourAt, kind) {
  const canvas = html("canvas", { width, height, class: kind, role: "img", "aria-label": title });
  const pixels = new ImageData(width, height);
  for (let k = 0; k < height * width; k++) pixels.data.set([...colourAt(k), 255], 4 * k);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return html("figure", {}, canvas, caption(title, remark));
}

function pictures(clean, changed, move, { height, width, channels }, kind) {
  const low = Math.min(smallest(clean), smallest(changed));
  const range = Math.max(largest(clean), largest(changed)) - low || 1;
  const reach = largest(move.map(Math.abs));
  const shades = (values) => (k) =>
    [0, 1, 2].map((c) => (255 * (values[k * channels + (c % channels)] - low)) / range);
  const tint = (k) => {
    const own = move.subarray(k * channels, (k + 1) * channels);
    const share = own.reduce((a, b) => (Math.abs(b) > Math.abs(a) ? b : a)) / (reach || 1);
    return (share < 0 ? DOWN : UP).map((end, c) => STILL[c] + Math.abs(share) * (end - STILL[c]));
  };
  const scale = reach ? `up to ${short(reach)}: orange is more, blue is less` : "none";
  return html(
    "div",
    { class: "pictures" },
    picture("Clean", "", height, width, shades(clean), kind),
    picture("Changed", "", height, width, shades(changed), kind),
    picture("Difference", scale, height, width, tint, kind),
  );
}

/** A change is often too small to see in the lines, so it also gets a scale of its own. */
function featureMove(feature, move) {
  const reach = largest(move.map(Math.abs));
  const frame = { count: move.length, low: -reach, high: reach, height: 110 };
  const chart = plot({ ...frame, label: `Change in ${feature}` }, (x, y, room) =>
    bars(move, x, y, Math.min(room * 0.7, 24), 0, "changed"),
  );
  return html("figure", {}, caption("Its change", reach ? "on a scale of its own" : "none"), chart);
}

function words([clean, changed]) {
  const word = (token, k) =>
    token === changed[k]
      ? html("span", {}, String(token))
      : html("span", {}, html("del", {}, String(token)), html("ins", {}, String(changed[k])));
  return html("figure", {}, caption("Tokens", "by id"), html("p", { class: "tokens" }, clean.map(word)));
}

function sequences(found) {
  if (found.tokens) return [words(found.tokens)];
  const packed = data.cleans[found.clean];
  const [clean, move] = [unpacked(packed), unpacked(found.move)];
  const changed = clean.map((value, k) => value + move[k]);
  if (found.image) return [pictures(clean, changed, move, data.image, "image")];

  const [steps, features] = packed.shape;
  const along = (values, feature) => indices(steps).map((step) => values[step * features + feature]);
  const moved = indices(features).map((f) => along(move, f).reduce((a, b) => a + Math.abs(b), 0));
  // In a box many features move about as far. Of those, the ones that vary show the most.
  const farthest = largest(moved) || 1;
  const tier = moved.map((distance) => Math.ceil((20 * distance) / farthest));
  const spread = indices(features).map((f) => largest(along(clean, f)) - smallest(along(clean, f)));
  const name = (f) => packed.names[f] ?? `Feature ${f}`;
  const lines = indices(features)
    .sort((a, b) => tier[b] - tier[a] || spread[b] - spread[a])
    .slice(0, features > ALL_LINES ? MOST_LINES : features)
    .sort((a, b) => a - b)
    .flatMap((f) => [
      html("figure", {}, twoLines(name(f), "by frame", [along(clean, f), along(changed, f)], 110)),
      featureMove(name(f), along(move, f)),
    ]);
  const drawn = html("div", { class: "pair" }, lines);
  if (features <= ALL_LINES) return [drawn];
  const about =
    `A row is a frame, and a column is one of the ${commas(features)} features. ` +
    `${MOST_LINES} of those that moved most follow as lines.`;
  const shape = { height: steps, width: features, channels: 1 };
  return [pictures(clean, changed, move, shape, "map"), html("p", { class: "faint" }, about), drawn];
}
