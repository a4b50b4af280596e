"""The system's Firefox, driven through WebDriver BiDi. Playwright needs a build of its own."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

_ENTER = "\ue007"
_PATIENCE = 120


@contextmanager
def firefox_page(program, folder):
    """Yield a page in a new profile under `folder`, which fails the test if it logs anything."""
    downloads, profile = folder / "downloads", folder / "profile"
    for path in (downloads, profile):
        path.mkdir()
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
        # Nothing may reach the network.
        "network.dns.disabled": True,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
    }
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in preferences.items()))
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with (folder / "firefox.log").open("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            address = _wait_for(lambda: re.search(r"ws://\S+(?=\n)", (folder / "firefox.log").read_text()))[0]
            with connect(f"{address}/session", max_size=None, open_timeout=_PATIENCE, proxy=None) as socket:
                yield (page := Page(socket, downloads))
                assert page.logged == []
        finally:
            process.terminate()


class Page:
    """As much of Playwright's page as a review by keyboard needs."""

    def __init__(self, socket, downloads):
        self._socket, self._numbers, self._downloads = socket, count(), downloads
        self.keyboard, self.logged = self, []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self._call("browsingContext.reload", context=self._context, wait="complete")

    def evaluate(self, expression):
        target = {"context": self._context}
        done = self._call(
            "script.evaluate", expression=f"JSON.stringify({expression})", target=target, awaitPromise=True
        )
        assert done["type"] == "success", done
        return json.loads(done["result"].get("value", "null"))

    def text_content(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).textContent")

    def type(self, keys):
        strokes = [{"type": way, "value": key} for key in keys.replace("\n", _ENTER) for way in ("keyDown", "keyUp")]
        actions = [{"type": "key", "id": "keyboard", "actions": strokes}]
        self._call("input.performActions", context=self._context, actions=actions)

    def download(self, keys, path):
        """Type keys that start a download, and move its file to `path`."""
        self.type(keys)
        _wait_for(lambda: [file for file in self._downloads.glob("*.csv") if file.stat().st_size])[0].replace(path)

    def _call(self, method, **parameters):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(_PATIENCE))).get("id") != number:
            self.logged.append(message["params"].get("text"))
        assert message["type"] == "success", message
        return message["result"]


def _wait_for(find):
    deadline = time.monotonic() + _PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, "Firefox did not answer."
        time.sleep(0.05)
    return found
