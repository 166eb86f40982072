"""The HTML files of this package, as Jinja2 templates. Text in them is escaped."""

import json
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from detmpi.report.analysis.report import plain
from detmpi.report.render.chart import Chart
from detmpi.report.render.table import Table


def render(name: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("detmpi.report.render", "web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["chart"] = lambda view: isinstance(view, Chart | list)
    templates.tests["table"] = lambda view: isinstance(view, Table)
    templates.filters["embedded"] = _embedded
    return templates.get_template(name).render(values)


def _embedded(value: Any, digits: int = 6) -> str:
    """JSON in which no name can close the script element."""
    return json.dumps(plain(value, digits), separators=(",", ":")).replace("<", "\\u003c")
