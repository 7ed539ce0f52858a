"""A real JupyterLab in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
import pytest

from remote_kernel.providers.registry import config
from tests.support.helpers import cli, until
from tests.support.hostile_outputs import HOSTILE

pytestmark = pytest.mark.browser
CELLS = [
    'import pandas as pd\n\nsales = pd.DataFrame({"cups": [40, 65, 18], "price": [3.5, 4.0, 4.5]}, ["tea", "coffee", "cocoa"])\n'
    'sales.style.highlight_max(color="gold").format(precision=2)',
    '(sales.cups * sales.price).plot.barh(title="Revenue", figsize=(5, 1.6));',
    'from IPython.display import Math\nMath(r"\\sum_i c_i p_i = 481")',
    "%sandbox status",
]
LAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "completer-extension/manager": {"providerTimeout": 30_000},  # Lab drops a reply after 1 s, which load can pass
}


@pytest.fixture
def lab(home, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    for name, setting in {"practice_unisolated": "on", "provider": "sandboxd"}.items():
        config(home).store(name, setting)
    cli("install")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        *(
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            f"--port={port}",
            "--IdentityProvider.token=test",
            "--expose-app-in-browser",
        ),
        *(
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
        ),
    ]
    env = os.environ | {"JUPYTER_CONFIG_DIR": str(tmp_path / "config")}
    for name, settings in LAB_SETTINGS.items():
        path = tmp_path / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], env=env, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: is_listening(port), 60)
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
                )
                page = browser.new_page(viewport={"width": 1000, "height": 1050})
                expect.set_options(timeout=60_000)
                yield Lab(page, f"http://127.0.0.1:{port}")
                browser.close()
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class Lab:
    def __init__(self, page, origin):
        self.page, self.origin = page, origin

    def open(self, name, cells):
        """A notebook with no kernel yet, so that Lab asks for one."""
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]), name)
        self.page.goto(f"{self.origin}/doc/tree/{name}?token=test")
        self.page.locator(".jp-Dialog select").select_option(label="Sandbox (practice)")
        self.page.locator(".jp-Dialog .jp-mod-accept").click()
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_function(
            "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])

    def type_in_last_cell(self, text):
        self.page.locator(".jp-Cell .cm-content").last.click()
        self.page.keyboard.type(text)

    def screenshot(self, name):
        if "SCREENSHOTS" in os.environ:
            self.page.screenshot(path=Path(os.environ["SCREENSHOTS"], f"{name}.png"))


def test_a_day_in_jupyterlab(lab):
    from playwright.sync_api import expect

    page, outputs = lab.page, lab.page.locator(".jp-OutputArea")
    lab.open("sales.ipynb", [*CELLS, ""])
    lab.command("notebook:run-all-cells")
    expect(outputs.nth(3)).to_contain_text("DataFrame")
    expect(outputs.nth(0).get_by_text("65", exact=True)).to_have_css("background-color", "rgb(255, 215, 0)")
    expect(outputs.nth(1).locator("img")).to_be_visible()
    expect(outputs.nth(2).locator("mjx-container")).to_be_visible()
    expect(outputs.nth(2)).to_contain_text("$0.00 (shared call) · session $0.002")
    lab.screenshot("light")
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    lab.screenshot("dark")

    lab.type_in_last_cell("import time; time.sleep(60); sale")
    page.keyboard.press("Tab")
    page.locator(".jp-Completer-item", has_text="sales").first.click()
    expect(page.locator(".jp-Cell .cm-content").last).to_contain_text("; sales")
    page.keyboard.press("Shift+Enter")
    expect(outputs.nth(4)).to_contain_text("running")
    lab.command("notebook:interrupt-kernel")
    expect(outputs.nth(4)).to_contain_text("may have been charged")
    lab.screenshot("interrupted")

    lab.command("notebook:restart-kernel")
    with page.expect_response(lambda response: "/restart" in response.url):
        page.locator(".jp-Dialog .jp-mod-accept").click()
    lab.wait_until_idle()
    lab.type_in_last_cell("sales")
    page.keyboard.press("Escape")
    lab.command("notebook:run-cell")
    expect(outputs.last).to_contain_text("NameError")

    lab.command("docmanager:save")
    until(lambda: "NameError" in Path("sales.ipynb").read_text())
    nbformat.validate(nbformat.read("sales.ipynb", 4))
    assert "running" not in Path("sales.ipynb").read_text()
    page.reload()
    expect(outputs.nth(0).locator("table")).to_be_visible()
    expect(outputs.nth(1).locator("img")).to_be_attached()


def test_hostile_outputs_set_off_nothing(lab):
    from playwright.sync_api import expect

    page, requests = lab.page, []

    class Counter(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Counter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/beacon"
        show = f"for mime, content in {HOSTILE!r}: display({{mime: content}}, raw=True)\nprint('all shown')".replace(
            "URL", url
        )
        lab.open("hostile.ipynb", [show])
        lab.command("notebook:run-all-cells")
        expect(page.locator(".jp-OutputArea").first).to_contain_text("was dropped")
        page.wait_for_timeout(2000)
        lab.screenshot("hostile")
        expect(page.locator(".jp-Notebook")).to_be_visible()
        assert not requests and not page.evaluate("window.sprung") and "hostile.ipynb" in page.url

        # The same outputs from a stock kernel do, so this test can see an attack.
        lab.command("notebook:change-kernel")
        page.locator(".jp-Dialog select").select_option(label="Python 3 (ipykernel)")
        page.locator(".jp-Dialog .jp-mod-accept").click()
        page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.session?.kernel?.name === 'python3'")
        lab.wait_until_idle()
        lab.command("notebook:run-all-cells")
        until(lambda: page.wait_for_timeout(100) or requests)
        server.shutdown()
