"""Uses the page in Chromium. Arguments: SCENARIO URL SMTP_PORT. page_in_use.rs sets up the mail."""

import shutil
import smtplib
import sys

from playwright.sync_api import expect, sync_playwright

scenario, url, smtp_port = sys.argv[1:]
# The elements that reach past the window's edge, but for text that a cell cuts short.
OFF_SCREEN = """() => [...document.querySelectorAll("main *:not(svg *)")]
    .filter(it => it.getBoundingClientRect().right > innerWidth && !it.closest("td[title], td:has(a)"))
    .map(it => it.outerHTML)"""
CUT_OFF = """() => [...document.querySelectorAll("td")].filter(it => it.scrollWidth > it.clientWidth).map(it => it.outerHTML)"""
# How far the first line of the text begins from the left edge.
INDENT = """it => {
    const line = new Range();
    line.setStart(it.firstChild, 0);
    line.setEnd(it.firstChild, 11);
    return line.getBoundingClientRect().left - it.getBoundingClientRect().left;
}"""


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(OFF_SCREEN) == []
    if page.viewport_size["width"] == 390:
        assert page.evaluate(CUT_OFF) == []


def finding(page):
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(url)
        assert_fits(page)
        page.get_by_role("searchbox").fill("invoice december")
        page.keyboard.press("Enter")
        expect(page.locator("#found tbody")).to_have_count(11)
        assert_fits(page)
        page.locator("#found tbody:has(.failed) a").click()
        expect(page.locator(".recipient")).to_contain_text("Verify the sender's domain")
        expect(page.locator(".timeline strong")).to_have_text(["kept", "failed"])
        assert_fits(page)
        page.goto(f"{url}/inbox")
        assert_fits(page)


def send():
    with smtplib.SMTP("127.0.0.1", int(smtp_port), "client.test") as client:
        client.sendmail("app@example.com", "bob@example.org", "Subject: More\r\n\r\nHi")


def refreshing(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url)
    page.get_by_role("searchbox").fill("half a que")
    send()
    expect(page).to_have_title("bird-relay: paused, 11 waiting")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("half a que")

    cell = page.locator("#waiting td[data-label=To]").last
    cell.click(click_count=3)
    selected, top = page.evaluate("getSelection().toString()"), cell.bounding_box()["y"]
    assert "accounts-payable" in selected
    send()
    expect(page.locator(".figure").first).to_have_text("12")
    assert (page.evaluate("getSelection().toString()"), cell.bounding_box()["y"]) == (
        selected,
        top,
    )
    page.evaluate("getSelection().empty()")
    expect(page.locator("#waiting h2")).to_contain_text("10 of 12")

    page.route("**/*", lambda route: route.abort())
    expect(page.locator("#stale")).to_be_visible()
    problems.clear()


def arriving(page):
    for _ in range(30):
        send()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url)
    expect(page.locator("#inbox tbody")).to_have_count(30)
    row = page.locator("#" + page.locator("#inbox tbody").nth(15).get_attribute("id"))
    row.scroll_into_view_if_needed()
    top = row.bounding_box()["y"]
    send()
    expect(page.locator("#inbox tbody")).to_have_count(31)
    assert abs(row.bounding_box()["y"] - top) < 2


def reading(page):
    page.goto(f"{url}/inbox?q=welcome")
    page.get_by_role("link", name="Welcome").click()
    expect(page.locator("pre a")).to_have_attribute(
        "href", "https://example.org/confirm?a=1&b=2"
    )
    assert page.locator("pre").evaluate(INDENT) > 500


with sync_playwright() as playwright:
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=[only_loopback]
    )
    tab, problems = browser.new_page(), []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", problems.append)
    expect.set_options(timeout=60_000)
    {it.__name__: it for it in (finding, refreshing, arriving, reading)}[scenario](tab)
    assert problems == []
