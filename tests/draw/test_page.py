"""The page, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("there is no chromium on PATH; `make test` fetches it where it can")
    with sync_playwright() as playwright:
        # Playwright passes --no-sandbox unless told otherwise, and only root needs it.
        yield playwright.chromium.launch(executable_path=program, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def visit(browser):
    """Opens a file, and afterwards checks that it raised nothing and fetched nothing else."""
    page, problems, requests = browser.new_page(offline=True), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert (problems, len(requests)) == ([], 1)


def test_buttons_keys_and_slider(draw, visit):
    page = visit(draw("a.html", "ring:4", "--algorithm", "ring"))
    status = page.locator("#status")
    expect(status).to_have_text("Round 0 of 6: 0 messages, 0 of 16 results complete")
    page.click("#next")
    expect(page.locator(".message")).to_have_count(4)
    page.keyboard.press("ArrowRight")
    expect(status).to_contain_text("Round 2 ")
    page.locator("#round").fill("3")
    expect(status).to_have_text("Round 3 of 6: 4 messages, 4 of 16 results complete")
    page.keyboard.press("End")
    page.keyboard.press("ArrowRight")
    expect(status).to_have_text("Round 6 of 6: 4 messages, 16 of 16 results complete")
    page.click("#back")
    expect(status).to_contain_text("12 of 16")
    page.keyboard.press("Home")
    expect(status).to_contain_text("Round 0 ")


def test_playing_moves_chunks_fills_sums_and_stops(draw, visit):
    page = visit(draw("a.html", "switch:2", "--algorithm", "ring"))
    grid, picture = page.locator("#grid"), "canvas => canvas.toDataURL()"
    empty = grid.evaluate(picture)
    grid.hover(position={"x": 40, "y": 35})
    expect(page.locator("#detail")).to_have_text("Rank 0, chunk 0: the input of rank 0")
    place = "document.querySelector('.message').getAttribute('transform')"
    first = page.evaluate(f"document.getElementById('play').click(), {place}")
    expect(page.locator(".message").first).not_to_have_attribute("transform", first)
    expect(page.locator("#status")).to_contain_text("4 of 4 results")
    expect(page.locator("#play")).to_have_text("Play")
    assert grid.evaluate(picture) != empty
    grid.hover(position={"x": 41, "y": 35})
    expect(page.locator("#detail")).to_have_text("Rank 0, chunk 0: the input of ranks 0-1")


def test_names_stay_text(draw, visit, odd_names):
    path, names = odd_names
    page = visit(draw("a.html", path, "--algorithm", "ring"))
    assert page.title() == f"ring all_reduce on {path.name}: 16 MiB, simulated"
    assert set(names) <= set(page.locator("svg text").all_text_contents())
    assert page.locator("script").count() == 2
    assert page.evaluate("typeof hit") == "undefined"
