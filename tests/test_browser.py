"""The example runs in the trackers' own pages. Pictures go into $LOGEXPORT_SCREENSHOTS."""

import os
import re
import shutil
import subprocess
import sys
from urllib.request import urlopen

import pytest

from support.commands import ROOT
from support.commands import logexport as command
from support.loopback import eventually, running
from support.tensorboards import tensorboard_server

pytestmark = pytest.mark.browser
GRPO = ROOT / "examples/grpo"
OUTPUTS = ROOT / "examples/outputs"


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium, such as Debian's package 'chromium'"
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        yield browser.new_page(viewport={"width": 1760, "height": 620})
        browser.close()


def shows(page, picture, *texts):
    for text in texts:
        page.get_by_text(text).locator("visible=true").first.wait_for()
    if folder := os.environ.get("LOGEXPORT_SCREENSHOTS"):
        page.wait_for_timeout(3000)
        page.screenshot(path=f"{folder}/{picture}.png")
    return True


def test_tensorboard_shows_scalars_hparams_and_the_loss_chart(page, tensorboard):
    tensorboard.export(OUTPUTS)
    with tensorboard_server(tensorboard.logdir, "rust") as board:
        eventually(lambda: len(board.get("plugin/scalars/tags")) == 3)
        page.goto(f"{board.url}/#timeseries")
        page.locator("metrics-tag-filter input").fill("^(train/loss|eval/loss|eval/accuracy)")
        page.keyboard.press("Escape")
        assert shows(page, "tensorboard", "lr-1e-3", "train/loss", "eval/accuracy")
        page.get_by_role("tab", name=re.compile("custom scalars", re.I)).click()
        assert shows(page, "loss-chart", "train and eval")
        page.get_by_role("tab", name=re.compile("hparams", re.I)).click()
        assert shows(page, "hparams", "learning_rate", "lr-1e-3")


def test_mlflow_shows_the_run_at_the_printed_address(page, mlflow_server):
    [first, *_] = mlflow_server.export(OUTPUTS)
    page.goto(first.location)
    assert shows(page, "mlflow-run", first.name, "eval/accuracy", "Finished")
    page.goto(first.location.replace("?", "/model-metrics?"))
    assert shows(page, "mlflow-charts", "eval/accuracy")


@pytest.fixture(params=["grpo", "sweep", "five"])
def runs(request):
    """A source, a name for its pictures, and the curve that has to lead."""
    if request.param == "five":
        return request.getfixturevalue("samples") / "grpo", "five", "train/reward"
    if request.param == "grpo":
        return GRPO, "grpo", "train/reward"
    return OUTPUTS, "sweep", "eval/accuracy"


def on_the_first_screen(cards):
    cards.first.wait_for()
    return [card.inner_text() for card in cards.all() if card.bounding_box()["y"] < 620]


def test_tensorboards_printed_link_opens_on_the_headline(page, runs):
    source, picture, leading = runs
    serve = [sys.executable, "-m", "logexport", "tensorboard", source, "--serve", "--port=0"]
    with running(serve, stderr=subprocess.PIPE, text=True) as process:
        link = next(line for line in process.stderr if "pinnedCards" in line).split()[-1]
        board = link.partition("/?")[0]
        eventually(lambda: leading.encode() in urlopen(f"{board}/data/plugin/scalars/tags").read())
        page.goto(link)
        shows(page, f"tensorboard-{picture}")
        pinned = page.locator("metrics-pinned-view tb-truncated-path")
        assert "".join(on_the_first_screen(pinned)[0].split()) == leading
        page.get_by_role("tab", name=re.compile("custom scalars", re.I)).click()
        title = "Reward and its spread" if "reward" in leading else leading
        assert shows(page, f"custom-scalars-{picture}", title)


def test_mlflows_printed_link_opens_on_the_headline(page, mlflow_server, runs):
    source, picture, leading = runs
    page.goto(command(*mlflow_server.arguments(source)).stdout.split()[-1])
    titles = page.locator("[data-testid=experiment-view-compare-runs-card] h4")
    shows(page, f"mlflow-{picture}")
    shown = on_the_first_screen(titles)
    assert shown
    assert not any(title.startswith("final/") for title in shown)
    assert leading in [title.inner_text() for title in titles.all()]
