"""CSV encoding that prevents formula injection in spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Mapping

CSV_ENCODING = 'utf-8-sig'
"""Excel detects UTF-8 only from a byte order mark."""

# In locales whose list separator is a semicolon, each semicolon also starts a cell.
_FORMULA_START = re.compile(r'^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@])')


def encode_csv(rows: Iterable[Mapping[str, object]]) -> bytes:
    """Encode one or more rows. Pass untrusted text through `escape_formula` first."""
    row_iterator = iter(rows)
    first_row = next(row_iterator)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, first_row)
    writer.writeheader()
    writer.writerow(first_row)
    writer.writerows(row_iterator)
    return buffer.getvalue().encode(CSV_ENCODING, 'backslashreplace')


def escape_formula(text: str) -> str:
    """Insert an apostrophe at each position where a spreadsheet would start a formula."""
    return _FORMULA_START.sub("'", text)
