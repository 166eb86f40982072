"""A report's page in a browser."""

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
        self.find(selector)[0].click()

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

    def resize(self, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
