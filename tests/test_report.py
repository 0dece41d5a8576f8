import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY
from selenium import webdriver
from selenium.webdriver.common.by import By

import cotsweep


def test_claims_whose_trials_are_missing_are_not_run(cli):
    cli("run", "fig3", "--scale", "smoke")
    ended = cli("report")
    verdicts = pd.read_parquet("results/claims").groupby("claim")["verdict"].first()
    assert list(verdicts.index) == list(range(1, 18))
    assert list(verdicts.index[verdicts != "not run"]) == [3, 4, 5, 6]
    shown = [line.split()[0] for line in ended.out.splitlines() if line[:1].isdigit()]
    assert (ended.status, shown) == (0, ["3", "4", "5", "6"])


def test_a_users_sweeps_get_no_claims_and_each_of_one_name_its_own_figure_and_table(cli, write):
    for folder, mode in {"a": "icl", "b": "cot_io"}.items():
        cli("run", write(f"{TINY}grid: {{mode: [{mode}]}}", f"{folder}/mine.yaml"))
    ended = cli("report")
    assert (ended.status, "not run" in ended.out) == (0, False)
    page = Path("results/report.html").read_text("utf-8")
    assert "claim-" not in page
    sections = page.split("<figure")[1:]
    for section, folder, mode in zip(sections, "ab", ("icl", "cot_io"), strict=True):
        risks = cotsweep.load("results").query(
            f"mode == '{mode}' and probe == 'composed' and n > 0"
        )
        assert f"<h3>mine ({folder}/mine.yaml)</h3>" in section
        assert f">{risks['risk'].mean():.3f} ± " in section
    assert len({re.search('base64,([^"]+)', section)[1] for section in sections}) == 2


@pytest.fixture
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    flags = [
        "headless",
        "disable-gpu",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_the_page_works_alone_and_offline_in_a_browser(cli, smoke_paper, browser, tmp_path):
    assert cli("report", "--results", smoke_paper).status == 0
    shutil.copy(smoke_paper / "report-smoke.html", "alone.html")
    browser.get((tmp_path / "alone.html").as_uri())
    verdicts = pd.read_parquet(smoke_paper / "claims").groupby("claim")["verdict"].first()
    shown = browser.find_elements(By.CSS_SELECTOR, "tr.claim > td:last-child")
    assert [cell.text for cell in shown] == list(verdicts)
    assert "not run" not in set(verdicts)
    images = browser.find_elements(By.TAG_NAME, "img")
    assert [image.get_property("naturalWidth") > 500 for image in images] == [True] * 11
    assert len(browser.find_elements(By.CSS_SELECTOR, "tr.trial")) == 44
    assert "cotsweep run fig4 --scale smoke" in browser.find_element(By.TAG_NAME, "pre").text
    assert "these numbers mean nothing" in browser.title
    browser.find_element(By.CSS_SELECTOR, "#claim-1 summary").click()
    assert len(browser.find_elements(By.CSS_SELECTOR, "#claim-1 details[open] tr")) == 6
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert not browser.get_log("browser")


def test_a_sweep_that_turned_nan_is_reported_as_diverged_and_not_as_unrun(cli, tiny):
    cli("run", tiny("set: {train.lr: 1e30}"))
    assert cli("report").status == 0
    page = Path("results/report.html").read_text("utf-8")
    assert ("0 (1 diverged)" in page, "Not run." in page) == (True, False)
