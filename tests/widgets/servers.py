"""Real notebook servers on loopback, and Chromium to drive them."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

lazy from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_MS = 60_000

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_LAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}


@contextmanager
def launch_chromium(width=1280, height=1100, device_scale_factor=1):
    """Yield a page that blocks non-loopback requests and lists them in `external_requests`."""
    expect.set_options(timeout=TIMEOUT_MS / 2)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_CHROMIUM_FLAGS)
        context = browser.new_context(
            viewport={"width": width, "height": height},
            device_scale_factor=device_scale_factor,
            permissions=["clipboard-read", "clipboard-write"],
        )
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.external_requests = []

        def block_request(route):
            page.external_requests.append(route.request.url)
            route.abort()

        context.route(lambda url: urlsplit(url).hostname != "127.0.0.1", block_request)
        page.on("dialog", lambda dialog: dialog.accept())
        try:
            yield page
        finally:
            browser.close()


@contextmanager
def serve_jupyter(directory):
    """Serve JupyterLab and Notebook 7. Yield a function that maps a path to its URL."""
    for name, settings in _LAB_SETTINGS.items():
        file = directory / f".config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    port, token = find_free_port(), secrets.token_hex(16)
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"),
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with run_server([sys.executable, "-m", "jupyterlab", *options], directory, port):
        yield lambda path: f"http://127.0.0.1:{port}/{path}?token={token}"


@contextmanager
def serve_marimo(directory, notebook):
    port = find_free_port()
    command = ["marimo", "run", notebook, "--headless", "--host=127.0.0.1", f"--port={port}"]
    with run_server([sys.executable, "-m", *command], directory, port):
        yield f"http://127.0.0.1:{port}/"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_server(command, directory, port):
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "JUPYTER_CONFIG_DIR": str(directory / ".config"),
        "JUPYTER_DATA_DIR": str(directory / ".data"),
        "IPYTHONDIR": str(directory / ".ipython"),
        "XDG_CONFIG_HOME": str(directory / ".config"),
        "MARIMO_SERVER_SKIP_UPDATE_CHECK": "1",
    }
    log = directory / ".server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while not _is_listening(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
