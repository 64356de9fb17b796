import shutil

import pytest
from playwright.sync_api import sync_playwright

from elsewise import Result


@pytest.fixture(scope="module")
def browse(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs the system package chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_report(model, width=1100):
            folder, troubles = tmp_path_factory.mktemp("model"), []
            model.save(folder / "report.html" if isinstance(model, Result) else folder)
            page = browser.new_page(viewport={"width": width, "height": 900})
            page.on("console", lambda message: troubles.append(message.text))
            page.on("pageerror", troubles.append)
            page.on("dialog", troubles.append)
            page.on(
                "request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url)
            )
            page.goto((folder / "report.html").as_uri())
            assert not troubles
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_report
        browser.close()
