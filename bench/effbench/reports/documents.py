"""The CSV, Markdown and HTML forms of a report. In each, names that come from users stay text."""

import base64
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import jinja2

from effbench.reports import view
from effbench.results import Results
from effbench.table import relative
from effbench.verdict import recommended


class Picture(NamedTuple):
    path: str  # Relative to the report.
    caption: str
    png: bytes


def markdown(results: Results, pictures: Sequence[Picture]) -> str:
    return _render("summary.md.jinja", results, jinja2.Environment(finalize=_escape_markdown), pictures=pictures)


def html(results: Results, svg: bytes, pictures: Sequence[Picture]) -> str:
    # As an image, the plot cannot run a script whatever its labels say.
    environment = jinja2.Environment(autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return _render("report.html.jinja", results, environment, plot=svg, pictures=pictures)


def _render(template: str, results: Results, environment: jinja2.Environment, **more: object) -> str:
    configured = environment.overlay(
        loader=jinja2.PackageLoader("effbench.reports"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    files = [relative(recommended(section).path, results.folder) for section in results.sections]
    return configured.get_template(template).render(results=results, view=view, files=files, quote=quote, **more)


def _escape_markdown(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", re.sub(r"[\x00-\x1f]", " ", str(value)))
