# ruff: noqa: F811
"""All tests of `pipe view` that need a browser, so that they share one."""

from harness import HOLD_OUT, inline, numbers
from playwright.sync_api import expect
from viewing import browser, tab, viewer  # noqa: F401

expect.set_options(timeout=20_000)


def test_the_keyboard_alone_reaches_steps_pages_searches_and_one_record(project, viewer, tab):
    tab.goto(viewer(project.spec(numbers(120), {"map": {"fields": {"y": "x * 2"}}}, {"filter": "x != 107"})).url)
    heading, first_row = tab.locator("h1"), tab.locator("tbody tr").first
    expect(heading).to_contain_text("filter")
    tab.keyboard.press("k")
    expect(heading).to_contain_text("map")
    tab.keyboard.press("n")
    expect(first_row.locator("td")).to_have_text(["50", "100"])
    tab.keyboard.press("/")
    tab.keyboard.type("y == \n")
    expect(tab.get_by_role("alert")).to_contain_text("invalid-expression")
    tab.keyboard.type("214\n")
    expect(tab.locator("tbody td")).to_have_text(["107", "214"])
    searched = tab.url
    first_row.get_by_role("link").press("Enter")
    expect(tab.locator(".trace > li").last).to_contain_text("Dropped here")
    tab.go_back()
    expect(tab.locator("tbody td")).to_have_text(["107", "214"])
    tab.goto(searched)
    expect(tab.locator("#where")).to_have_value("y == 214")


def test_saving_redraws_keeps_the_place_and_shows_an_error_at_its_line(project, viewer, tab, monkeypatch):
    # Every page then comes late, as that of a large source does.
    monkeypatch.setattr("pipeline_cli.tools.view.app._PATIENCE_SECONDS", 0)
    spec = f"source: {numbers(120)}\ntransforms:\n  - map: {{fields: {{y: %s}}}}\n  - shuffle\n"
    tab.goto(viewer(project.write("pipe.yaml", "source: [")).url + "/?step=map%231&from=51")
    expect(tab.locator(".has-error + .diagnostic")).to_contain_text("invalid-yaml")
    project.write("pipe.yaml", spec % "x * 2")
    expect(tab.locator("tbody tr").first.locator("td")).to_have_text(["50", "100"])
    project.write("pipe.yaml", spec % "z * 30")
    expect(tab.locator(".has-error + .diagnostic")).to_contain_text("no field named 'z'")
    expect(tab.locator(".has-error .number")).to_have_text("3")
    project.write("pipe.yaml", spec % "x * 300")
    expect(tab.locator("tbody tr").first.locator("td")).to_have_text(["50", "15000"])


def test_photos_are_drawn_anew_at_a_click_and_fit_a_narrow_dark_window(project, viewer, tab):
    steps = ["decode", {"resize": 16}, {"random_rotate": 90}]
    tab.goto(viewer(project.spec(project.photos(8), *steps, split=HOLD_OUT)).url)
    tab.locator(".card a").first.click()
    picture = tab.locator(".trace img").last
    drawn = picture.get_attribute("src")
    tab.get_by_role("link", name="New draws").click()
    expect(picture).not_to_have_attribute("src", drawn)
    assert picture.evaluate("it => it.decode().then(() => it.naturalWidth)") > 0
    background = "getComputedStyle(document.body).backgroundColor.match(/\\d+/).map(Number)[0]"
    assert tab.evaluate(background) > 200
    tab.emulate_media(color_scheme="dark")
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate(background) < 50
    tab.get_by_role("link", name="Records", exact=True).click()
    expect(tab.locator(".card")).to_have_count(6)
    assert tab.evaluate("[document.documentElement, main].every((it) => it.scrollWidth <= 360)")


def test_markup_in_data_names_and_searches_stays_text(project, viewer, tab):
    markup = "\"><u>it's</u>"
    source = inline(label=[markup, "plain"], **{markup: [1, 2]})
    tab.goto(viewer(project.spec(source, {"filter": f"label != {markup + '!'!r}"}, name=markup)).url)
    tab.locator(".classes a", has_text=markup).click()
    expect(tab.locator("tbody td")).to_have_text([markup, "1"])
    tab.locator("#where").fill(markup)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_be_visible()
    assert tab.locator("u").count() == 0
    tab.get_by_role("link", name="Spec").click()
    expect(tab.locator(".source")).to_contain_text("<u>")
    assert tab.locator("u").count() == 0
