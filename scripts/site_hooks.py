"""Hooks for MkDocs, which mkdocs.yml names."""

import re

TABLE_CELL = re.compile(r"<td\b.*?</td>", re.DOTALL)


def on_page_content(html: str, **_: object) -> str:
    """Remove the backslash before a bar in a table.

    GitHub needs the bar in a formula to be escaped there, and hides the backslash. MkDocs would
    show it.
    """
    return TABLE_CELL.sub(lambda cell: cell[0].replace("\\|", "|"), html)
