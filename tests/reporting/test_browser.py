"""The page in headless Chromium. Any console message or network request fails a test."""

import hashlib
import json
import re
import shutil
from collections import Counter
from importlib import metadata

import numpy as np
import pytest

import hybrid_verifier as hv
from hybrid_verifier import demo

playwright = pytest.importorskip("playwright.sync_api", reason="the page's tests need playwright")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the page's tests need chromium on PATH")

# Markup, a template, a quotation's end and a formula for matplotlib, in a legal file name.
HOSTILE = "<img src=x onerror=alert(1)>\"'{{7*7}}$^$&amp;<!--<script>"


@pytest.fixture(scope="module")
def tab():
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=quiet)
        page = browser.new_page(offline=True)
        page.set_default_timeout(120_000)
        events = []
        for kind in ("console", "pageerror", "request", "dialog"):
            page.on(kind, lambda event: events.append(event))
        yield page, events
        browser.close()


@pytest.fixture
def show(tab, command):
    """Reports on a folder, and opens a copy of the page that has no file beside it."""
    page, events = tab
    opened = []

    def open_report(folder, *words, width=1200):
        command("report", folder, *words)
        alone = folder.with_name(f"{folder.name}-sent")
        alone.mkdir()
        opened.append(shutil.copyfile(folder / "report.html", alone / "page.html").as_uri())
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(opened[-1])
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    events.clear()
    yield open_report
    assert [getattr(event, "url", event) for event in events] == opened


def column(page, heading):
    at = page.locator("#rows th").all_text_contents().index(heading)
    return page.locator(f"#rows tbody td:nth-child({at + 1})").all_text_contents()


def sort_by(page, heading):
    page.locator("#rows th").get_by_text(heading, exact=True).click()


def test_it_counts_sorts_and_filters(show, folder, lines):
    page, counts = show(folder), Counter(line["verdict"] for line in lines)
    assert page.inner_text("h1") == f"{counts['verified']} of 24 instances verified"
    totals = [str(counts[verdict]) for verdict in ("verified", "unknown", "falsified")]
    assert page.locator(".totals b").all_text_contents() == totals
    drawn = [page.locator(f"#{part} img").count() for part in ("radius", "stages", "fragility")]
    assert drawn == [1, 1, 2]

    margins = sorted(line["margin_upper"] for line in lines)
    for expected in (margins, margins[::-1]):
        sort_by(page, "margin ≤")
        shown = [float(text.replace("−", "-")) for text in column(page, "margin ≤")]
        assert shown == pytest.approx(expected[:20], rel=1e-3)
    page.click("#rows-next")
    assert len(column(page, "id")) == 4

    page.get_by_label("verdict", exact=True).select_option("verified")
    page.get_by_label("radius", exact=True).select_option("0.05")
    wanted = {line["id"] for line in lines if (line["verdict"], line["eps"]) == ("verified", 0.05)}
    assert set(column(page, "id")) == wanted != set()
    page.fill("#search", min(wanted))
    assert column(page, "id") == [min(wanted)]
    page.fill("#search", "nothing like it")
    assert page.inner_text("#rows-place") == "No row matches"


def test_a_counterexample_is_drawn_as_the_image_that_it_is(show, folder, falsified):
    page = show(folder, "--image-shape", 14, 14, width=360)
    line = next(line for line in reversed(falsified) if line["change"]["clean_margin"] > 0)
    page.fill("#search", line["id"])
    page.click("#rows button.link")
    change = line["change"]
    assert (
        page.inner_text("#case-title") == f"Class {line['label']} becomes class {change['rival']}"
    )
    assert f"{np.count_nonzero(change['distances'])} of 7" in page.inner_text("#case-frames")
    readings = page.locator("#case-logits title").all_text_contents()
    logits = [[float(word) for word in text.replace("−", "-").split()[1::2]] for text in readings]
    assert np.allclose(np.transpose(logits), [change["clean_logits"], change["logits"]], rtol=0.01)

    pair = np.array([np.load(folder / line[kind]).ravel() for kind in ("clean", "counterexample")])
    pixels = page.locator("canvas").evaluate_all(
        "(all) => all.map((one) => [...one.getContext('2d').getImageData(0, 0, 14, 14).data])"
    )
    shades = 255 * (pair - pair.min()) / np.ptp(pair)
    assert np.allclose(np.array(pixels)[:2, ::4], shades, atol=2)


def test_a_counterexample_with_few_features_is_drawn_as_lines(show, folder, falsified, rewrite):
    line, clean = falsified[0], np.array([[0.0], [2.0], [1.0], [4.0]])
    np.save(folder / line["clean"], clean)
    np.save(folder / line["counterexample"], clean + np.array([[0], [1], [0], [0]]))
    rewrite([line])
    page = show(folder)
    for kind, expected in (("clean", [0, 2, 1, 4]), ("changed", [0, 3, 1, 4])):
        points = page.get_attribute(f"path.line.{kind}", "d").removesuffix("h0").split("L")
        heights = np.array([float(point.split(",")[1]) for point in points])
        assert 4 * (heights[0] - heights) / np.ptp(heights) == pytest.approx(expected, abs=0.01)


def test_a_hostile_file_name_stays_text(show, command, tmp_path):
    model = shutil.copy(demo.MODEL, tmp_path / f"{HOSTILE}.safetensors")
    name, quoted = f"</script>{HOSTILE}", HOSTILE.replace('"', '""')
    (tmp_path / "list.csv").write_text(
        "id,model,inputs,index,norm,eps\n"
        f'"</script>{quoted}","{quoted}.safetensors",{demo.DIGITS},6,inf,0.1\n'
        f'lost,"{quoted}.gone",{demo.DIGITS},6,inf,0.1\n'
    )
    out = tmp_path / HOSTILE
    command("run", tmp_path / "list.csv", "--out", out, "--jobs", 1, "--device", "cpu", status=2)
    page = show(out, width=360)
    assert sorted(column(page, "id")) == [name, "lost"]
    assert model.name in column(page, "model")
    assert any(f"{HOSTILE}.gone" in reason for reason in column(page, "how"))
    assert page.inner_text(".totals .error b") == "1"
    assert page.title().endswith(HOSTILE)
    assert name in page.inner_text("#case-about")
    assert page.locator("[onerror]").count() == 0
    assert page.locator("script").count() == 2


def test_a_hostile_layer_name_and_note_stay_text(show, folder, lines, rewrite):
    places = [
        {"layer": name, "step": 0, "gate": "", "units": {"1": 2}} for name in (HOSTILE, "$^$")
    ]
    rewrite([lines[0] | {"statistics": {"splits_at": places}, "notes": [HOSTILE]}])
    page = show(folder)
    assert HOSTILE in page.inner_text(".sites")
    assert HOSTILE in page.inner_text(".conditions")


def test_ten_thousand_rows_stay_usable(show, folder, lines, rewrite):
    brief = [line | {"statistics": {}} for line in lines]
    many = [brief[k % 24] | {"id": f"row-{k}", "model": f"{k % 10}.pt"} for k in range(10_000)]
    rewrite(many)
    page = show(folder)
    assert (folder / "report.html").stat().st_size < 8_000_000
    assert page.locator("*").count() < 1500
    assert page.inner_text("#rows-place") == "1–20 of 10,000"
    assert page.locator("td.scale").count() == 10
    for _ in range(2):
        sort_by(page, "id")
    assert column(page, "id")[:2] == ["row-9999", "row-9998"]
    page.fill("#search", "row-5000")
    assert column(page, "id") == ["row-5000"]
    page.click("#case-next")
    broken = sum(line["verdict"] == "falsified" for line in many)
    assert page.inner_text("#case-place").startswith(f"2 of {broken:,}")


def test_a_sweep_says_what_was_recovered(show, on_digits, tmp_path):
    out, grid = tmp_path / "sweep", ("--from", 0.01, "--to", 0.1, "--step", 0.01)
    on_digits("sweep", "--index", "0-3", *grid, "--mode", "refine", "--depth", 4, "--out", out)
    figures = json.loads((out / "sweep.json").read_text())
    page = show(out)
    recovered = figures["modes"]["refine"]["recovered"]
    assert page.inner_text("h1").startswith(f"{recovered} of {figures['failed']} inputs recovered")
    assert len(column(page, "id")) == len(figures["rows"])
    assert page.locator(".warning").count() == 0


def test_radii_are_drawn_as_certified_accuracy(show, on_digits, tmp_path):
    out = tmp_path / "radius"
    on_digits("radius", "--index", "0-2", "--mode", "bounds", "--out", out)
    lines = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    lower = sorted(line["radius_lower"] for line in lines)
    page = show(out)
    assert page.inner_text("#radius h2") == "Proved accuracy against the radius"
    assert 0.999 * lower[1] <= float(page.inner_text("h1").split()[-1]) <= lower[1]
    sort_by(page, "radius ≥")
    assert [float(text) for text in column(page, "radius ≥")] == pytest.approx(lower, rel=1e-3)


def test_a_property_without_labels_or_radius_is_shown(show, falsified, folder, rewrite):
    unlabelled = dict.fromkeys(("index", "label", "norm", "eps")) | {"question": {"vnnlib": 1}}
    change = falsified[0]["change"] | {"rival": "Y_0 ≥ 1", "clean_logits": [None], "logits": [2]}
    rewrite([falsified[0] | unlabelled | {"change": change}])
    assert show(folder).inner_text("#case-title") == "The property fails: Y_0 ≥ 1"
    with np.load(folder / "counterexamples.npz") as saved:
        assert "y" not in saved


def test_a_half_finished_run_of_errors_alone_says_both(show, folder):
    line = {"format": 1, "id": "lost", "verdict": "error", "reason": "No such model."}
    (folder / "results.jsonl").write_text(json.dumps(line) + "\n")
    page = show(folder)
    assert "1 of its 24" in page.inner_text(".warning")
    assert column(page, "how") == ["No such model."]


def test_the_page_stands_alone(show, command, sensor, tmp_path):
    (tmp_path / "scale.csv").write_text("feature,scale\nflow,0.125\nheat,3\n")
    asked = "--class-names", "names.txt", "--scale", "scale.csv", "--fault", "offset", "--certify"
    out, more = tmp_path / "out", ("--readout", "last", "--eps", "0.001,9", "--jobs", 1)
    command("verify", *sensor, *asked, *more, "--out", out, status=3)
    page = show(out, width=360)
    assert page.inner_text(".claim").startswith(
        "Claim: while the features are off by constant offsets of at most the radius times each "
        "feature's factor in the L∞ norm, the label stays the top class."
    )
    record = page.inner_text("#record")
    for name in sensor[:2]:
        assert hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() in record
    for words in ("--window 4", "every float32 run", "6 saved, and not checked", "<b>running</b>"):
        assert words in record
    assert f"by hybrid-verifier {metadata.version('hybrid-verifier')}" in record
    cells = page.locator(".features td").all_text_contents()
    assert cells[1::3] + cells[2::3] == ["l/s", "K", "0.125", "3"]
    assert page.locator("#case-sequences b").all_text_contents()[::2] == ["flow (l/s)", "heat (K)"]
    assert "an offset of" in page.inner_text("#case-about")
    assert column(page, "verdict")[0].startswith("falsified")
    assert "100 to 103" in page.inner_text("#weakest")


def heights(page, selector):
    path = page.locator(selector).first.get_attribute("d").removesuffix("h0").removesuffix("z")
    return np.array([float(point.split(",")[1]) for point in path.split("L")])


@pytest.mark.parametrize("name", ["verify", "bounds"])
def test_a_forecast_is_drawn_in_its_band(show, command, sensor, tmp_path, name):
    out, asked = (
        tmp_path / "out",
        ("--readout", "steps", "--eps", 0.01, "--index", 0, "--at", "1-3"),
    )
    ran = command(name, *sensor, *asked, "--max-change", "1,2,3", "--out", out, "--json")
    line, page = json.loads(ran.stdout), show(out)
    clean = np.array(line["question"]["clean_outputs"])[::3]
    lower, upper = clean - 1, clean + 1
    if name == "bounds":
        lower, upper = line["logits_lower"][3::3], line["logits_upper"][3::3]
    drawn = np.r_[heights(page, "#bands .band"), heights(page, "#bands .line.clean")]
    assert np.corrcoef(drawn, np.r_[lower, upper[::-1], clean])[0, 1] < -0.99999
    assert page.locator("#bands figure").count() == 3
    assert "proved" in page.inner_text("#band-about")


def test_a_step_that_turns_is_drawn_and_asked_again(show, command, sensor, tmp_path):
    out, asked = tmp_path / "out", ("--readout", "steps", "--jobs", 1)
    more = "--eps", 9, "--at", "1,3", "--class-names", "names.txt"
    command("verify", *sensor, *asked, *more, "--out", out, status=3)
    page = show(out)
    assert re.match(r"Step [13] turns from ", page.inner_text("#case-title"))
    assert len(heights(page, "#case-logits .line.changed")) == 2
    again = sensor[0], out / "counterexamples.npz", *sensor[4:], *asked
    assert "3 falsified" in command("verify", *again, "--eps", 0, status=3).stdout


def test_swapped_words_are_shown(show, folder, falsified, rewrite):
    line = falsified[0]
    np.save(folder / line["clean"], np.array([4, 8, 15]))
    np.save(folder / line["counterexample"], np.array([4, 16, 15]))
    rewrite([line | {"question": line["question"] | {"synonyms": True, "max_words": 1}}])
    page = show(folder)
    assert "up to 1 word is swapped for synonyms" in page.inner_text(".claim")
    assert (page.inner_text(".tokens del"), page.inner_text(".tokens ins")) == ("8", "16")


def test_a_notebook_shows_the_page_and_the_results_as_text(tab):
    page, events = tab
    names = [f"{HOSTILE}{k}" for k in range(10)]
    results = hv.verify(demo.MODEL, demo.DIGITS, 0.2, index=[0, 1], class_names=names, jobs=1)
    events.clear()
    shown = results, results[0], hv.compare(results, results), hv.report(results)
    page.set_content("".join(each._repr_html_() for each in shown))
    assert HOSTILE in page.frame_locator("iframe").locator("#case-title").inner_text()
    assert all(HOSTILE in text for text in page.locator("table").all_inner_texts()[:2])
    assert (page.locator("img").count(), events) == (0, [])
