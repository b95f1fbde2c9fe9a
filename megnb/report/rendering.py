"""Fill the templates. Whatever is not marked as markup is escaped."""

import base64
from typing import Any, NamedTuple

import jinja2

from megnb.plots.canvas import Plot
from megnb.report import findings, tables

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals["findings"] = findings
_TEMPLATES.filters |= {"md": tables.markdown_text, "printable": tables.printable}


class Picture(NamedTuple):
    question: str
    png: bytes

    @classmethod
    def of(cls, plot: Plot) -> "Picture":
        return cls(plot.question, plot.encode()[1])

    @property
    def url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace")
