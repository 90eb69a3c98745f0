"""The page in headless Chromium, from a file and with no network."""

import base64
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from helpers.made_up import BASELINES, result, study
from helpers.reports import report_of

MARKUP = '"><script>document.title="run"</script><b id=injected>'
NAMES = [MARKUP, "x" * 120, *(f"EleutherAI/pythia-{250 * n}m-deduped" for n in range(1, 9))]

CONTRAST = """element => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => ((v / 255 + .055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [.2126, .7152, .0722][i], .05);
  let behind = element;
  while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') behind = behind.parentNode;
  const ratio = light(getComputedStyle(element).color) / light(getComputedStyle(behind).backgroundColor);
  return Math.max(ratio, 1 / ratio);
}"""  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module", params=[1, 10])
def opened(request, browser, tmp_path_factory):
    """The page, its number of models, and all that it asked for or logged."""
    variants = BASELINES | {"no_labels": 0.3, "no_inputs": 0.4, "ood_inputs": 0.6}
    results = [
        found
        for name in NAMES[: request.param]
        for found in (
            *study(variants, ["sst2", "copa"], model=name, data_as_published=False),
            result(model=name, k=4),
        )
    ]
    report, path = report_of(results), tmp_path_factory.mktemp("site") / "index.html"
    path.write_text(report.files["index.html"], encoding="utf-8")
    page, heard = browser.new_page(offline=True), []
    page.set_default_timeout(10_000)
    page.on("request", lambda request: heard.append(request.url))
    page.on("console", lambda message: heard.append(message.text))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    yield page, request.param, heard
    page.close()


@pytest.mark.parametrize("width", [1300, 390])
def test_the_page_fits_and_every_chart_has_an_axis(opened, width):
    page = opened[0]
    page.set_viewport_size({"width": width, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    hidden = "all => all.filter(box => box.scrollWidth > box.clientWidth).length"
    assert page.eval_on_selector_all(":is(#summary, #leaderboard) .scroll", hidden) == 0
    image = page.locator("#main img")
    assert image.evaluate("image => image.naturalWidth") > 0
    drawn = base64.b64decode(image.get_attribute("src").partition(",")[2])
    assert {"Macro-F1 (%)", "0", "80"} <= {*ElementTree.fromstring(drawn).itertext()}


def test_a_drawn_interval_lies_where_its_axis_says(opened):
    page = opened[0]
    page.set_viewport_size({"width": 1300, "height": 900})
    table = page.locator("#summary table").first
    ticks = {float(tick.inner_text()): middle(tick) for tick in table.locator("thead b").all()}
    point = middle(table.locator(".point").first)
    assert np.interp(point, [*ticks.values()], [*ticks]) == pytest.approx(20, abs=0.3)


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2


@pytest.mark.parametrize("width", [1300, 390])
def test_no_table_scrolls_up_and_down_or_hides_a_row(opened, width):
    page = opened[0]
    page.set_viewport_size({"width": width, "height": 900})
    spare = "all => all.map(box => box.scrollHeight - box.clientHeight)"
    assert set(page.eval_on_selector_all(".scroll", spare)) == {0}


def test_it_loads_nothing_and_names_stay_text(opened):
    page, models, heard = opened
    assert heard == [page.url]
    assert page.locator("script, #injected").count() == 0
    assert MARKUP in page.locator("#summary").inner_text()
    assert MARKUP in page.locator("#main table").first.inner_text()
    assert page.locator("#leaderboard tbody tr").count() == (20 if models == 10 else 0)


def test_links_lead_somewhere_and_figures_have_names(opened):
    page = opened[0]
    links = page.eval_on_selector_all("nav a", "all => all.map(a => a.hash.slice(1))")
    assert links == page.eval_on_selector_all("section", "all => all.map(s => s.id)")
    assert page.locator("#main").get_by_role("img", name="Scores by model").count()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_in_both_themes(opened, scheme):
    page = opened[0]
    page.emulate_media(color_scheme=scheme)
    is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/) < 99")
    assert is_dark == (scheme == "dark")
    for selector in ("h1", "nav a", "small", ".note", ".mark", ".above", ".neither", "summary"):
        assert page.locator(selector).first.evaluate(CONTRAST) >= 4.5, selector
