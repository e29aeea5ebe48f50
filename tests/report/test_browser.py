"""TensorBoard as its user sees it."""

import contextlib
import re
import shutil
import subprocess
import sys

import pytest
from lab import wait_for
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def tensorboard(folder):
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir",
        folder,
        "--host=127.0.0.1",
        "--port=0",
        "--load_fast=false",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            server.kill()


def test_hparams_opens_on_the_choices_with_the_score(lab):
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not on the PATH")
    lab.train("-m", "pe=none,learned")
    with tensorboard(lab.out) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(
            viewport={"width": 1800, "height": 900}
        )
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        wait_for(lambda: len(page.request.get(f"{address}/data/plugin/images/tags").json()) == 2)
        wait_for(lambda: all(page.request.get(f"{address}/data/plugin/images/tags").json().values()))
        page.goto(f"{address}/#hparams")
        table = page.locator("tf-hparams-table-view")
        expect(table.get_by_text("learned", exact=True)).to_be_visible(timeout=60_000)
        for text in ("task", "pe", "mask", "pool", "seed", "test/accuracy", "test/ceiling", "0.50000"):
            expect(table.get_by_text(text, exact=True).first).to_be_visible()
