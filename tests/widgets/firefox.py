"""A minimal WebDriver BiDi client for a stock Firefox, which Playwright cannot drive."""

import itertools
import json
import shutil
import time
from contextlib import contextmanager

lazy from websockets.sync.client import connect

from tests.widgets import servers

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")

# Without name resolution, the browser reaches only the server on 127.0.0.1.
_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}


class FirefoxDriver:
    def __init__(self, connection):
        self._connection, self._command_ids = connection, itertools.count()
        self.send_command("session.new", capabilities={})
        self._context = self.send_command("browsingContext.create", type="tab")["context"]

    def send_command(self, method, **parameters):
        command_id = next(self._command_ids)
        self._connection.send(
            json.dumps({"id": command_id, "method": method, "params": parameters})
        )
        while True:
            message = json.loads(self._connection.recv(servers.TIMEOUT_MS / 1000))
            if message.get("id") == command_id:
                assert message["type"] == "success", message
                return message["result"]

    def open_url(self, url):
        size = {"width": 1280, "height": 1100}
        self.send_command("browsingContext.setViewport", context=self._context, viewport=size)
        self.send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def evaluate(self, expression):
        """Evaluate a JavaScript expression, whose value must be serializable as JSON."""
        reply = self.send_command(
            "script.evaluate",
            expression=f"(async () => JSON.stringify((await ({expression})) ?? null))()",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def wait_until(self, expression):
        deadline = time.monotonic() + servers.TIMEOUT_MS / 1000
        while not (value := self.evaluate(expression)):
            assert time.monotonic() < deadline, f"Timeout: {expression}"
            time.sleep(0.1)
        return value

    def wait_for_text(self, selector, text):
        self.wait_until(f"document.querySelector({selector!r})?.textContent.includes({text!r})")

    def get_center(self, selector):
        box = self.wait_until(f"document.querySelector({selector!r})?.getBoundingClientRect()")
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def drag(self, *selectors):
        """Press on the first element and release on the last. One selector is a click."""
        start, *path = (
            {"type": "pointerMove", **self.get_center(selector)} for selector in selectors
        )
        actions = [
            start,
            {"type": "pointerDown", "button": 0},
            *path,
            {"type": "pointerUp", "button": 0},
        ]
        self._perform_actions("pointer", actions)

    def press_key(self, key):
        self._perform_actions(
            "key", [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        )

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send_command("input.performActions", context=self._context, actions=[source])


@contextmanager
def launch_firefox(directory):
    """Yield a driver of a headless Firefox whose profile is in `directory`."""
    lines = (
        f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in _PREFERENCES.items()
    )
    (directory / "user.js").write_text("\n".join(lines))
    port = servers.find_free_port()
    command = [
        FIREFOX,
        "--headless",
        "--no-remote",
        "--profile",
        directory,
        f"--remote-debugging-port={port}",
    ]
    with (
        servers.run_server(command, directory, port),
        connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as connection,
    ):
        yield FirefoxDriver(connection)
