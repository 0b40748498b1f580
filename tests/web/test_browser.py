import requests
from playwright.sync_api import expect

import dataloader
from tests.servers._programs import PROJECT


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


def test_search_shows_whole_text_and_keeps_its_filters(write, serving, page):
    texts = ["Order fails when qty<min_qty. Please refund.\nThanks", "Bob <bob@example.com>"]
    texts += ["lost my card", "card billing", *["other"] * 56]
    teams = [f"team {number:02}" for number in range(60)]
    teams[2] = "Billing"
    rows = [f'TCK-{n},Ticket,"{texts[n]}",{n}.10,{teams[n]}' for n in range(60)]
    dataloader.load(
        source_file=write("a.csv", "\n".join(["id,title,body,price,team", *rows])),
        facets={"price": {"data_type": "decimal"}, "team": {}},
        map_id="id",
        map_title="title",
        map_body=["body"],
    )

    def search(words):
        page.goto(f"{url}search")
        page.get_by_label("Words").fill(words)
        page.get_by_label("Words").press("Enter")
        expect(page.locator("h1")).to_have_text("1 item")
        page.locator(".hits h2 a").click()
        page.wait_for_load_state()  # it is the style sheet that keeps the line breaks
        return page.locator("article .plain").inner_text()

    with serving() as url:
        assert [search("refund"), search("TCK-1")] == texts[:2]
        assert search('"card billing"') == "card billing"

        page.goto(f"{url}search")
        page.get_by_text("More", exact=True).click()
        page.get_by_role("link", name="35 more").click()
        page.get_by_role("link", name="team 59").click()
        page.get_by_label("price from").fill("5o")
        page.get_by_label("Filter by price").click()
        expect(page.locator(".notice.bad")).to_contain_text("5o")
        expect(page.locator(".chips")).to_contain_text("team 59")
        page.get_by_label("price from").fill("59.1")
        page.get_by_label("Filter by price").click()
        expect(page.locator("h1")).to_have_text("1 item")


def test_a_token_may_hold_any_letters(serving, browser):
    token = "clé=a,b=="
    with serving(env={"DATALOADER_SERVE_TOKEN": token}) as url:
        for sent in (token.encode(), token.encode("latin-1")):
            assert requests.get(url, headers={"Authorization": b"Bearer " + sent}).ok
        assert requests.get(url, headers={"Authorization": "Bearer clé=a"}).status_code == 401
        with browser.new_context(http_credentials={"username": "me", "password": token}) as context:
            assert context.new_page().goto(url).status == 200
