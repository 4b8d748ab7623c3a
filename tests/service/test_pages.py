"""The status page against an independent count, `/docs`, and the pages in a real browser."""

import base64
import re
import time
from collections import Counter

import jsonschema
import pytest

from sigmamem_jax import Revalidator, SigmaMem
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.report import write_report
from sigmamem_jax.service import requests, status
from tests import servers, worlds
from tests.browser import browser

TOKEN = "a-token-for-this-test"


def row(page, peer):
    return re.findall(
        r"<td>(.*?)</td>", re.search(rf'title="{peer}">{peer}</th>(.*?)</tr>', page)[1]
    )


def alarms(http):
    found = re.search(r'<ul class="cautions">(.*?)</ul>', http.get("/").text)
    return found[1] if found else ""


def test_the_figures_equal_a_count_through_failures_expiry_and_a_restart(proxy):
    served = Counter()
    right = Counter()
    failed = 0
    for _ in range(2):
        with proxy("good", "503", first=[requests.Expiry(seconds=5)]) as http:
            for n in range(10):
                reply = http.chat(f"Task {n}")
                served[reply.json()["model"]] += 1
                right["good"] += n % 3 == 0
                http.post("/feedback", json={"id": reply.json()["id"], "labels": n % 3 == 0})
            failed = http.calls("503")
            page = http.get("/").text
    assert f"20 served, 20 graded, {failed} failed calls, 0.004 spent" in page
    assert row(page, "good")[:3] == [str(served["good"]), "100%", f"{right['good'] / 20:.1%} of 20"]
    assert row(page, "503")[::4] == ["0", str(failed)]
    assert re.search(r"\d\d:\d\d UTC: 503: answered 503", page)


def test_an_upstreams_alarm_is_cleared_when_it_serves_again(proxy):
    with proxy("a", "b", each="cooldown = 0\n") as http:
        http.models.acts["a"] = lambda _: (503, {})
        http.chat(model="a")
        assert "a: answered 503" in alarms(http)
        http.models.acts.clear()
        http.chat(model="a")
        assert not alarms(http)


def test_a_fall_is_an_alarm_with_its_time_until_the_peer_recovers(tmp_path):
    SigmaMem(["a", "b"]).save(tmp_path)
    with servers.serving(tmp_path) as http:

        def traffic(count, label):
            for n in range(count):
                id = http.post("/route", json={"task": f"Task {n}", "available": ["a"]}).json()[
                    "id"
                ]
                http.post("/feedback", json={"id": id, "labels": label})

        traffic(64, True)
        traffic(40, False)
        assert re.search(
            time.strftime(r"%Y-%m-\d\d \d\d:\d\d UTC: a fell", time.gmtime()), alarms(http)
        )
        traffic(15, True)
        assert not alarms(http)


def test_a_briefings_page_puts_doubt_first_and_counts_what_it_leaves_out(tmp_path):
    facts = Revalidator()
    for n in range(230):
        facts.add(f"i{n}", "x", confidence=0.3 if n == 229 else 1)
    page = status.of_briefing(facts.summary(), 0)
    assert re.search('<th scope="row" title="(.*?)"', page)[1] == "i229"
    assert "The first 200 of 230" in page


def try_every_example(http):
    document = http.get("/openapi.json").json()
    for path, methods in document["paths"].items():
        [(method, operation)] = methods.items()
        body = operation.get("requestBody", {}).get("content", {}).get("application/json")
        reply = http.request(method, path, json=body and body["example"])
        assert reply.status_code == 200, (path, reply.text)
        [(kind, content)] = operation["responses"]["200"]["content"].items()
        assert content["schema"], path
        if kind == "application/json":
            jsonschema.validate(
                reply.json(), content["schema"] | {"components": document["components"]}
            )


def test_every_prefilled_request_works_and_its_reply_fits_its_schema(proxy, tmp_path):
    with proxy("a", "b", first=[requests.Baseline(peer="a")]) as http:
        try_every_example(http)
        assert (http.store.held.peers, http.store.held.settings.baseline) == (("a", "b"), "a")
    Revalidator().save(tmp_path / "facts")
    with servers.serving(tmp_path / "facts") as http:
        try_every_example(http)


@pytest.mark.slow
def test_in_a_browser_the_status_page_fits_a_phone_and_docs_sends_a_token(tmp_path):
    SigmaMem(["a", "b"]).save(tmp_path)
    with servers.serving(tmp_path, token=TOKEN) as http, browser(390) as driver:
        driver.get(f"{http.url}/docs")
        driver.find_element("css selector", "button.authorize").click()
        driver.find_element("css selector", ".auth-container input").send_keys(TOKEN)
        for button in (
            ".auth-btn-wrapper .authorize",
            ".btn-done",
            ".opblock-summary-control",
            ".try-out__btn",
            ".execute",
        ):
            driver.find_element("css selector", button).click()
        assert (
            driver.find_element(
                "css selector", ".live-responses-table td.response-col_status:not(.col_header)"
            ).text
            == "200"
        )

        driver.get(http.url.replace("//", f"//operator:{TOKEN}@"))
        assert "1 served" in driver.find_element("tag name", "h1").text
        assert len(driver.find_elements("css selector", ".bars")) == 4
        assert driver.execute_script("return document.documentElement.scrollWidth") <= 390


@pytest.mark.slow
def test_in_a_browser_a_reports_charts_can_be_read_on_a_phone(tmp_path):
    stream = worlds.stream(*worlds.specialists(400), costs=[1, 2, 3, 4])
    write_report(evaluate(stream), tmp_path / "r.html")
    with browser(390) as driver:
        driver.get((tmp_path / "r.html").as_uri())
        assert driver.execute_script("return document.documentElement.scrollWidth") <= 390
        pictures = driver.find_elements("tag name", "img")
        assert len(pictures) > 4
        for picture in pictures:
            drawing = base64.b64decode(picture.get_attribute("src").partition(",")[2]).decode()
            scale = picture.size["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', drawing)[1])
            assert scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", drawing))) >= 9


def test_a_file_that_undoes_the_baseline_or_the_saving_raises_an_alarm(proxy, tmp_path, caplog):
    with proxy("small", "large", first=[requests.Baseline(peer="large")]) as http:
        assert http.post("/budget", json={"give_up": 0.01}).is_success
        assert not alarms(http)
        (tmp_path / "u.toml").write_text(f'[upstreams.small]\nurl = "{http.models.url}"\n')
        http.post("/reload")
        for words in ("has no upstream", "No upstream has a price"):
            assert words in alarms(http) and words in caplog.text
