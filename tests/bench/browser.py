"""The system's Chromium, kept off the network, for pages on disk."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # It makes a socket in TMPDIR, whose path must be short.
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS, env={**os.environ, "TMPDIR": "/tmp"})


@contextmanager
def opened(browser, folder, **options):
    """A run's report. An error, a dialog or a request for anything else fails the block."""
    address, faults = (folder / "report.html").absolute().as_uri(), []
    with browser.new_context(**{"viewport": {"width": 1360, "height": 900}, "offline": True, **options}) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda r: r.url == address or r.url.startswith(("data:", "blob:")) or faults.append(r.url))
        page.goto(address)
        assert not faults, faults
        if options.get("java_script_enabled", True):
            settled(page)
        yield page
    assert not faults, faults


def settled(page):
    page.wait_for_selector("body[aria-busy=false]", state="attached")
