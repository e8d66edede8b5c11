"""Result tables, rendered for the terminal or as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich import box, table
from rich.text import Text


@dataclass(frozen=True)
class Table:
    """Formatted cells under column headers. A Rich console prints it directly.

    The first `label_column_count` columns are left-aligned in the terminal, the rest right-aligned.
    """

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ''
    label_column_count: int = 1

    def __rich__(self) -> table.Table:
        # Text() keeps square brackets in file names from being parsed as Rich markup.
        columns = (
            table.Column(
                Text(header),
                justify='left' if index < self.label_column_count else 'right',
                overflow='fold',
            )
            for index, header in enumerate(self.headers)
        )
        rendered = table.Table(
            *columns, title=Text(self.caption), box=box.SIMPLE_HEAD, padding=0, show_edge=False
        )
        for row in self.rows:
            rendered.add_row(*map(Text, row))
        return rendered

    def format_markdown(self) -> str:
        """Format as Markdown. Rich's Markdown box would wrap cells to the terminal width."""
        separator = '|---' * len(self.headers) + '|'
        lines = [_format_row(self.headers), separator, *map(_format_row, self.rows)]
        return '\n'.join([self.caption, '', *lines] if self.caption else lines)


def _format_row(cells: Sequence[str]) -> str:
    return '| ' + ' | '.join(cell.replace('|', r'\|') for cell in cells) + ' |'
