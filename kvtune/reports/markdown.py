"""Draws a page as GitHub Flavored Markdown, for a pull request or a job summary."""

import json
import re
from collections.abc import Iterable, Sequence

from kvtune.records.common import Document
from kvtune.reports.notes import brief_notes, standing_alone
from kvtune.reports.page import Bullets, Chart, Command, Page, Part, Section, Table
from kvtune.reports.plain_text import visible
from kvtune.reports.text_chart import draw_chart

_CHART_COLUMNS = 76
# Markup, and what GitHub turns into a link, a mention, an emoji or a formula. A backslash doesn't
# stop a mention or a bare link, so such a word goes in a code span.
_ACTIVE = re.compile(r"[\\`*_~\[\]<>&|@#$!]|://|:\S+:|www\.|GH-\d", re.IGNORECASE)
_WORD = re.compile(r"(\S+?)([.,;]?)(?=\s|$)")
_LIST_OR_RULE = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+](?: |$)|-[- ]*$))")


def render_markdown(document: Document, page: Page) -> str:
    blocks = [f"## kvtune {document.command}", f"**{_inline(page.answer)}**"]
    blocks.append(_paragraph(page.subject))
    alone = [warning.message for warning in standing_alone(document.warnings, page)]
    minor = [warning.message for warning in document.warnings if warning.message not in alone]
    blocks += _sections([*_listed("Warnings", alone), *page.sections])
    if details := _sections([*page.details, *_listed("Notes", minor)]):
        blocks += _folded(f"{brief_notes(document.warnings)}Details", details)
    blocks += _folded("Assumptions", [_assumptions(document)])
    return "\n\n".join(filter(None, blocks)) + "\n"


def _listed(title: str, items: Sequence[str]) -> list[Section]:
    return [Section(title, [Bullets(items)])] if items else []


def _sections(sections: Sequence[Section]) -> list[str]:
    blocks = []
    for index, section in enumerate(sections):
        if section.title:
            blocks.append(f"### {_inline(section.title)}")
        elif index:
            blocks.append("---")  # or it would read as part of the section above
        blocks += map(_draw, section.parts)
    return blocks


def _folded(summary: str, blocks: Sequence[str]) -> list[str]:
    return [f"<details>\n<summary>{summary}</summary>", *blocks, "</details>"]


def _assumptions(document: Document) -> str:
    settings = {"kvtune_version": document.kvtune_version} | document.settings
    rows = [
        (key, value if isinstance(value, str) else json.dumps(value, default=str))
        for key, value in settings.items()
        if value is not None
    ]
    return _table(Table(("Setting", "Value"), rows, text_columns=2))


def _draw(part: Part) -> str:
    match part:
        case Table():
            return _table(part)
        case Bullets():
            return _bullets(part.items)
        case Chart():
            return _fenced("text", draw_chart(part, _CHART_COLUMNS).plain.splitlines())
        case Command():
            return _fenced("sh", part.lines)
        case _:
            return _paragraph(part)


def _table(table: Table) -> str:
    rule = ["--:" if is_figure else "---" for is_figure in table.is_figure]
    titles = table.header or [""] * len(rule)  # Markdown has no table without a header
    header, *rows = (
        [_inline(cell).replace("|", "\\|") for cell in row] for row in (titles, *table.rows)
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {_paragraph(item)}" for item in items)


def _paragraph(text: str) -> str:
    return _LIST_OR_RULE.sub(r"\1\\", _inline(text), count=1)


def _inline(text: str) -> str:
    return _WORD.sub(lambda found: _word(found[1]) + found[2], visible(text).strip())


def _word(word: str) -> str:
    if not _ACTIVE.search(word):
        return word
    fence, gap = _fence_for(word, shortest=1), " " * ("`" in word)
    return f"{fence}{gap}{word}{gap}{fence}"


def _fenced(language: str, lines: Sequence[str]) -> str:
    text = "\n".join(visible(line).rstrip() for line in lines)
    fence = _fence_for(text, shortest=3)
    return f"{fence}{language}\n{text}\n{fence}"


def _fence_for(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
