"""A report's page in a browser."""

from xml.etree import ElementTree

from support import wait_for

from detmpi.cli.main import main


class Page:
    def __init__(self, browser, path, *arguments):
        assert main(["report", *map(str, arguments), "--html", str(path)]) == 0
        self.browser, self.script = browser, browser.execute_script
        self.resize(1280)
        browser.get(path.as_uri())

    def find(self, selector):
        return self.browser.find_elements("css selector", selector)

    def click(self, selector):
        element = self.find(selector)[0] if isinstance(selector, str) else selector
        self.script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def texts(self, selector):
        """Of those that are displayed."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        return self.script(f"return {shown}.map((e) => e.textContent.trim())", selector)

    def plot(self, name, expression):
        """JavaScript about a chart's element, `plot`."""
        return self.script(
            f"const plot = document.querySelector('.{name} .plot'); return {expression}"
        )

    def lines(self, name="convergence"):
        return self.plot(
            name, "plot.data.filter((t) => t.name && t.x[0] !== null).map((t) => t.name)"
        )

    def drawn_size(self):
        box = self.plot("convergence", "plot.querySelector('svg').getBoundingClientRect()")
        return box["width"], box["height"]

    def choose(self, value):
        self.click(f".convergence option[value={value}]")

    def ranges(self, name="convergence"):
        return self.plot(name, "[plot.layout.xaxis.range, plot.layout.yaxis.range]")

    def ticks(self, side, name="convergence"):
        labels = f"[...plot.querySelectorAll('.cartesianlayer .{side}tick text')]"
        return self.plot(name, f"{labels}.map((label) => label.textContent)")

    def zoom(self, name="convergence"):
        """Drag over a fifth of the chart's width and height."""
        area = self._area(name)
        width, height = area.size["width"], area.size["height"]
        before, mouse = self.ranges(name), self._mouse().move_to_element(area).click_and_hold()
        mouse.move_by_offset(width // 10, 0).move_by_offset(width // 10, height // 5).release()
        mouse.perform()
        wait_for(lambda: self.ranges(name) != before, 20)

    def double_click(self, name="convergence"):
        before = self.ranges(name)
        self._mouse().double_click(self._area(name)).perform()
        wait_for(lambda: self.ranges(name) != before, 20)

    def _area(self, name):
        self.plot(name, "plot.scrollIntoView({block: 'center'})")
        return wait_for(lambda: self.find(f".{name} .nsewdrag"), 20)[0]

    def _mouse(self):
        from selenium.webdriver import ActionChains

        # The pause keeps two gestures from passing for a double click.
        return ActionChains(self.browser, duration=0).pause(0.35)

    def download(self, name, folder):
        """A chart's SVG file, parsed."""
        allowed = {"behavior": "allow", "downloadPath": str(folder)}
        self.browser.execute_cdp_cmd("Browser.setDownloadBehavior", allowed)
        self.click(f".{name} .download")
        wait_for((folder / f"{name}.svg").exists, 20)
        return ElementTree.parse(folder / f"{name}.svg").getroot()

    def resize(self, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
