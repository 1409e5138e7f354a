"""One HTML file about a run or a study, with no script and nothing to fetch."""

from base64 import b64encode
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedray.runs import files
from fedray.runs.reader import Run
from fedray.studies.report.parts import drawing_style
from fedray.studies.report.run_page import run_page
from fedray.studies.report.search_parts import fronts, winners
from fedray.studies.report.study_page import study_page
from fedray.studies.search.stored import Search
from fedray.studies.study import Study

MEDIA = {"svg": "image/svg+xml", "csv": "text/csv", "md": "text/markdown", "tex": "text/plain"}


def write_report(stored: Run | Study) -> Path:
    """Also writes each figure and table as a file, into the folder `report`."""
    with drawing_style():
        page = run_page(stored) if isinstance(stored, Run) else study_page(stored)
        if isinstance(stored, Search):
            page = replace(page, parts=[winners(stored), *page.parts, *fronts(stored)])
    exports = stored.path / "report"
    exports.mkdir(exist_ok=True)
    for part in page.parts:
        for suffix, content in part.exports.items():
            files.write_text(exports / f"{part.name}.{suffix}", content)

    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    html = templates.get_template("page.html.j2").render(page=page, data_url=_data_url)
    files.write_text(stored.path / "report.html", html)
    return stored.path / "report.html"


def _data_url(content: str, suffix: str) -> str:
    return f"data:{MEDIA[suffix]};charset=utf-8;base64,{b64encode(content.encode()).decode()}"
