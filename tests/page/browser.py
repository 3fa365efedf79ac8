"""Opens the HTML page in Chromium, and works it as a user would."""

import re
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

COUNT_DRAWINGS = """
  window.drawings = 0;
  new MutationObserver(() => (window.drawings += document.body.ariaBusy === "false"))
    .observe(document, { subtree: true, attributeFilter: ["aria-busy"] });
"""
READ_ROWS = """(rows) => rows.map((row) => [
  row.className,
  row.lastChild.querySelector("summary")?.textContent ?? row.lastChild.textContent,
  [...row.querySelectorAll("[title]")].map((figure) => figure.title)])"""
DOUBLE_CLICK_MILLISECONDS = 350


def exact(title):
    return int(re.sub(r"[^-\d]", "", title))


class Browser:
    def __init__(self):
        self.playwright = sync_playwright().start()
        self.chromium = self.playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        self.page = self.chromium.new_page(viewport={"width": 1200, "height": 1600}, offline=True)
        self.page.set_default_timeout(180_000)
        self.page.add_init_script(COUNT_DRAWINGS)
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        self.page.on(
            "request", lambda sent: sent.url[:5] == "file:" or self.faults.append(sent.url)
        )

    def close(self):
        self.chromium.close()
        self.playwright.stop()

    def open(self, path):
        self.page.goto(Path(path).resolve().as_uri())
        self.page.wait_for_selector("body[aria-busy=false]")

    def redraw(self, action):
        before = self.page.evaluate("drawings")
        action()
        while self.page.evaluate("document.body.ariaBusy === 'true' ? 0 : drawings") <= before:
            self.page.wait_for_timeout(10)

    def type(self, field, value):
        self.redraw(lambda: (self.page.fill(field, str(value)), self.page.press(field, "Enter")))

    def choose(self, field, label):
        self.redraw(lambda: self.page.select_option(field, label=label))

    def click(self, selector):
        self.redraw(lambda: self.page.click(selector))

    def point_at(self, seconds):
        """Where that time is, in the time chart's first panel."""
        box = self.page.locator("#time-chart .nsewdrag").first.bounding_box()
        start, end = (float(self.page.input_value(field)) for field in ("#from", "#to"))
        return box["x"] + box["width"] * (seconds - start) / (end - start), box["y"] + 30

    def drag(self, start, end):
        self.page.wait_for_timeout(DOUBLE_CLICK_MILLISECONDS)
        self.page.mouse.move(*self.point_at(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.point_at(end), steps=3)
        self.redraw(self.page.mouse.up)

    def hover(self, x, y):
        """Returns the label that appears."""
        self.page.mouse.move(0, 0)
        self.page.wait_for_selector(".hovertext", state="detached")
        self.page.mouse.move(x, y)
        return self.page.locator(".hovertext").first.text_content()

    def click_at(self, x, y):
        self.hover(x, y)
        self.page.wait_for_timeout(DOUBLE_CLICK_MILLISECONDS)
        self.redraw(lambda: (self.page.mouse.down(), self.page.mouse.up()))

    def bar(self, name):
        """A point in the flame graph's bar."""
        box = self.page.locator("#flame .bartext", has_text=name).first.bounding_box()
        return box["x"] + 5, box["y"] + 5

    def text(self, selector):
        return self.page.inner_text(selector)

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def figures(self, selector):
        found = self.page.locator(f"{selector} [title]")
        return [exact(title) for title in found.evaluate_all("all => all.map((f) => f.title)")]

    def rows(self, section, kind=""):
        """Each row's call site, without its offsets, and then its exact figures."""
        rows = self.page.locator(f"{section} tr:has(td)").evaluate_all(READ_ROWS)
        return [
            (site.replace("+0x1", ""), *map(exact, figures))
            for each, site, figures in rows
            if each == kind
        ]

    def curves(self):
        """The time chart's, in the units of their axes."""
        return self.page.evaluate("document.getElementById('time-chart').data.map(({ y }) => y)")
