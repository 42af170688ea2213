// One forecast at a time, over its horizon.

function bandChart({ name, by, steps, lower, clean, upper, changed }, verdict) {
  const known = [lower, clean, upper, changed ?? []].flat().filter((value) => value !== null);
  const [low, high] = known.length ? [smallest(known), largest(known)] : [0, 0];
  const frame = { count: steps.length, low, high, height: 190, label: name };
  const chart = plot({ ...frame, name: (k) => String(steps[k]) }, (x, y, room) => {
    // A single output has no horizon to give its band a width.
    const edge = (values, missing) =>
      values.flatMap((value, k) =>
        (steps.length > 1 ? [0] : [-room / 8, room / 8]).map((by) => `${x(k) + by},${y(value ?? missing)}`),
      );
    const outline = [...edge(lower, low), ...edge(upper, high).reverse()].join("L");
    const reading = (k) => `${steps[k]}: ${short(lower[k])} to ${short(upper[k])}`;
    return [
      svg("path", { class: `band ${verdict}`, d: `M${outline}z` }),
      line(clean, x, y, "clean"),
      changed && line(changed, x, y, "changed"),
      ...tips(steps.length, x, room, frame.height, reading),
    ];
  });
  return html("figure", {}, caption(name, by, keys().slice(0, changed ? 2 : 1)), chart);
}

function showBand(number) {
  const { title, about, verdict, charts } = data.bands[number];
  byId("band-title").textContent = title;
  byId("band-about").textContent = about;
  byId("band-charts").replaceChildren(...charts.map((chart) => bandChart(chart, verdict)));
  const place = `${commas(number + 1)} of ${commas(data.bands.length)}, the weakest first`;
  showPlace("band", place, number, data.bands.length, showBand);
}

if (data.bands.length) showBand(0);
