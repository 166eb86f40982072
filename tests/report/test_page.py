import csv
import json
import os
import shutil

import h5py
import pytest

from detmpi.cli.main import main

MARKUP = '=1+1<img src=x onerror="document.title=1"><!--<script>$x^$'


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "background-networking", "component-update", "sync", "quic", "gpu"
    for flag in "headless", "no-first-run", *(f"disable-{name}" for name in quiet):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium's sandbox refuses root
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def hostile(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File(shutil.copy(result, f"{MARKUP}.h5"), "r+") as file:
        for group in "system", "allocations/0":
            file[group]["host"][0] = f"{MARKUP}</script>"
        file["data"].attrs["name"] = MARKUP
    return f"{MARKUP}.h5"


def test_the_page_works_offline_and_keeps_names_as_text(browser, hostile, tmp_path):
    from selenium.webdriver.support.select import Select

    assert (
        main(["report", hostile, "--html", "r.html", "--latency", "1ms", "--bandwidth", "1Gbit"])
        == 0
    )
    browser.get((tmp_path / "r.html").as_uri())

    def find(selector):
        return browser.find_elements("css selector", selector)

    measure, axis = map(Select, find(".convergence select"))
    for shown in "test_accuracy", "g":
        measure.select_by_value(shown)
        axis.select_by_value("seconds")
    assert "proven bound" in find(".convergence figcaption")[0].text
    find(".ranking th button")[1].click()
    assert find(".ranking td")[0].text == "gd multiplier=1"
    assert len(find(".js-plotly-plot")) == 4
    assert find("h2")[0].text.startswith(MARKUP)
    assert MARKUP in find(".ranks .ytick text")[0].get_attribute("textContent")
    assert (browser.title, find("body img")) == ("detmpi report", [])
    assert [line for line in browser.get_log("browser") if line["level"] == "SEVERE"] == []
    events = [json.loads(line["message"])["message"] for line in browser.get_log("performance")]
    asked = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    own = ("data:", "blob:", "chrome")  # the last is the browser's own start page
    assert [url for url in asked if not url.startswith(own)] == [browser.current_url]


def test_names_stay_text_in_a_spreadsheet(hostile, tmp_path):
    assert main(["report", hostile, "--csv", "r.csv"]) == 0
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert len(rows) == 24
    assert (rows[0]["file"], rows[0]["hosts"]) == (f"'{hostile}", f"'{MARKUP}</script>")
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]
