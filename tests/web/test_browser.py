import pytest
from playwright.sync_api import expect, sync_playwright

import dataloader
from tests.servers._programs import PROJECT, find_program

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=FLAGS)
        yield browser
        browser.close()


def test_from_a_search_to_an_item_and_a_failed_run(night, serving, browser):
    dataloader.load(
        source_file=PROJECT / "examples/observations.csv",
        facets_file=PROJECT / "facets/observations.json",
        map_title="headline",
        map_body=["notes"],
    )
    # Without the page's policy, so that escaping and sanitising have to hold by themselves.
    page = browser.new_page(bypass_csp=True)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with serving() as url:
        page.goto(url)
        page.get_by_role("link", name="Search").click()
        page.get_by_label("Words").fill("heron")
        page.get_by_label("Words").press("Enter")
        expect(page.locator("h1")).to_have_text("3 items")
        page.get_by_label("Birds from").fill("2")
        page.get_by_label("Filter by Birds").click()
        expect(page.locator("h1")).to_have_text("2 items")
        page.get_by_label("Filters").get_by_role("link", name="Little egret 1").click()
        expect(page.locator("h1")).to_have_text("1 item")
        expect(page.locator(".hits mark")).to_have_text(["heron"])
        page.get_by_role("link", name="Egrets join the colony").click()
        expect(page.locator("article")).to_contain_text("Two little egrets")

        page.goto(url + "item?source=tickets&id=1")
        expect(page.locator("article b")).to_have_text("invoice")
        for path in ("item?source=tickets&id=3", f"jobs/{night['tickets']['key']}/rejects"):
            page.goto(url + path)
            expect(page.locator("main")).to_contain_text("<script>")
            assert page.title().endswith("dataloader")
            assert page.locator("script, main img, [href^=javascript]").count() == 0

        page.get_by_label("Sections").get_by_role("link", name="Jobs").click()
        page.locator(".jobs li").first.get_by_role("link", name="just now").click()
        expect(page.locator("h1")).to_contain_text("failed")
        expect(page.locator(".notice")).to_contain_text("the <b>share</b> is gone")
    assert all(address.startswith(url) for address in requested)
