"""The page in headless Chromium, from a file and with no network."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from helpers.made_up import BASELINES, result, study
from icl_tasks.report.findings import findings_of
from icl_tasks.report.folder import report_files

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
    findings, path = findings_of(results), tmp_path_factory.mktemp("site") / "index.html"
    path.write_text(report_files(findings)["index.html"], encoding="utf-8")
    page, heard = browser.new_page(offline=True), []
    page.set_default_timeout(10_000)
    page.on("request", lambda request: heard.append(request.url))
    page.on("console", lambda message: heard.append(message.text))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    yield page, request.param, heard
    page.close()


@pytest.mark.parametrize("width", [1300, 390])
def test_the_page_fits_and_its_bars_are_to_scale(opened, width):
    page, models, _ = opened
    page.set_viewport_size({"width": width, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    hidden = "all => all.filter(box => box.scrollWidth > box.clientWidth).length"
    assert page.eval_on_selector_all(":is(#summary, #leaderboard) .scroll, .bars", hidden) == 0
    assert page.locator("#main .cluster").count() == 2 * models
    cluster = page.locator("#main .cluster").first
    bars = [fill.bounding_box() for fill in cluster.locator(".fill").all()]
    assert [bar["height"] / bars[0]["height"] for bar in bars] == pytest.approx([1, 1.6, 1.2], 0.02)
    assert min(bar["width"] for bar in bars) > 10
    assert cluster.locator(".chance").bounding_box()["y"] == pytest.approx(bars[0]["y"], abs=2)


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
    assert MARKUP in page.locator("#main figure").inner_text()
    assert page.locator("#leaderboard tbody tr").count() == (20 if models == 10 else 0)


def test_links_lead_somewhere_and_bars_have_names(opened):
    page = opened[0]
    links = page.eval_on_selector_all("nav a", "all => all.map(a => a.hash.slice(1))")
    assert links == page.eval_on_selector_all("section", "all => all.map(s => s.id)")
    assert page.locator("#main").get_by_role("img", name="Gold labels: 80.0 (").count()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_in_both_themes(opened, scheme):
    page = opened[0]
    page.emulate_media(color_scheme=scheme)
    is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/) < 99")
    assert is_dark == (scheme == "dark")
    for selector in ("h1", "nav a", "small", ".note", ".mark", ".above", ".neither", "summary"):
        assert page.locator(selector).first.evaluate(CONTRAST) >= 4.5, selector
