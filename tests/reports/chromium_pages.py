"""Opens pages in the Chromium on PATH. As a script, it takes the README's picture of a page.

python tests/reports/chromium_pages.py report.html report.png
"""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Browser

CHROMIUM = shutil.which("chromium")
PATIENCE_MS = 180_000


@contextmanager
def launch() -> Iterator["Browser"]:
    # Imported late, so that the tests can skip on a machine without it.
    from playwright.sync_api import sync_playwright

    # No name resolves, so Chromium's own services contact nothing.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags, timeout=PATIENCE_MS)
        yield browser
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description="Take a picture of a whole page.")
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--width", type=int, default=1040)
    parser.add_argument("--scheme", choices=["light", "dark"], default="light")
    options = parser.parse_args()
    with launch() as browser:
        viewport = {"width": options.width, "height": 200}
        page = browser.new_page(viewport=viewport, color_scheme=options.scheme, device_scale_factor=1.5)
        page.goto(options.page.resolve().as_uri())
        page.screenshot(path=options.picture, full_page=True)


if __name__ == "__main__":
    main()
