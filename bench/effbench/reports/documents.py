"""The Markdown and HTML forms of a report. In each, names that come from users stay text."""

import base64
import hashlib
import re
from collections.abc import Sequence
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from effbench.errors import InputError
from effbench.reports import comparisons, page, published, view
from effbench.results import Results
from effbench.table import relative
from effbench.verdict import recommended
from effbench.wording import heading, one_line

_TEMPLATES = Path(__file__).parent / "templates"
_INLINE_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#]|:(?=//)|(?<=www)\.")
_LIST_MARK = re.compile(r"^ *(\d*)((?<=\d)[.)]|(?<!\d)[-+])(?= )")


class Picture(NamedTuple):
    path: str  # Relative to the report.
    caption: str
    png: bytes


def markdown(results: Results, pictures: Sequence[Picture]) -> str:
    return _render("summary.md.jinja", results, jinja2.Environment(finalize=_escape_markdown), pictures=pictures)


def html(results: Results, svg: bytes, pictures: Sequence[Picture]) -> bytes:
    """The page may run its own two scripts and no other, and may fetch nothing."""
    environment = jinja2.Environment(autoescape=True)
    environment.filters |= {"base64": _base64, "rows": _rows}
    scripts = [_plotly(), (_TEMPLATES / "report.js").read_bytes()]
    text = _render(
        "report.html.jinja",
        results,
        environment,
        plot=svg,
        pictures=pictures,
        page=page,
        data=Markup(page.data(results).replace("<", "\\u003c")),
        style=Markup((_TEMPLATES / "report.css").read_text(encoding="utf-8")),
        hashes=[_base64(hashlib.sha256(script).digest()) for script in scripts],
    )
    # Megabytes of script are added as bytes, which spares decoding them and several copies.
    start, end, rest = text.encode().rpartition(b"</body>")
    return b"".join([start, *(part for script in scripts for part in (b"<script>", script, b"</script>\n")), end, rest])


def _render(template: str, results: Results, environment: jinja2.Environment, **more: object) -> str:
    configured = environment.overlay(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        optimized=False,  # Each template runs once, so folding its constants costs more than it saves.
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return configured.get_template(template).render(
        results=results,
        files=[relative(recommended(section).path, results.folder) for section in results.sections],
        headings=[heading(section.setting) for section in results.sections],
        view=view,
        comparisons=comparisons,
        published=published.table(results),
        quote=quote,
        **more,
    )


def _plotly() -> bytes:
    """Its JavaScript, found without importing its Python, which is slow."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise InputError("The report needs plotly, which this environment lacks. Install it, and run bench report.")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _rows(table: view.Table, shown: int) -> Markup:
    """A table's body, which a template would take several times as long over."""
    lines = []
    for row, cells in enumerate(table.cells):
        emphasis = ' class="front"' if table.emphasised and table.emphasised[row] else ""
        tags = [f"<td>{escape(text)}</td>" for text in cells]
        for column in range(len(cells) if table.marks else 0):
            if mark := table.marks.get((row, column)):
                tags[column] = f'<td class="{mark}">{escape(cells[column])}</td>'
        lines.append(f"<tr{emphasis}{' hidden' * (row >= shown)}>{''.join(tags)}</tr>\n")
    return Markup("".join(lines))


def _escape_markdown(value: object) -> str:
    return _LIST_MARK.sub(r"\1\\\2", _INLINE_MARKUP.sub(r"\\\g<0>", one_line(value)))
