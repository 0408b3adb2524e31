import os
import shutil
from contextlib import contextmanager


@contextmanager
def open_page(url, width=1200, **options):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 1300}, **options)
        page.requested_urls, page.errors = [], []
        page.on("request", lambda request: page.requested_urls.append(request.url))
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: page.errors.append(message.text))
        page.goto(url)
        yield page
        browser.close()
