"""Read a printed table back, however it was fitted into 80 columns."""

import re
from itertools import zip_longest


def rows_under(text, title):
    """[{heading: cell}] of the first table whose title starts so."""
    first, *others = re.split(rf"(?m)^{re.escape(title)}.*\n", text, maxsplit=1)[1].split("\n\n")
    rows = _rows(first)
    for part in others:
        # A further part has the same first column, and no title.
        more, key = _rows(part), next(iter(rows[0]))
        if not more or key not in more[0] or not part.startswith((" ", key.split()[0] + " ")):
            break
        rows = [row | rest for row, rest in zip(rows, more, strict=True)]
    return rows


def _rows(part):
    lines = part.splitlines()
    rule = next((n for n, line in enumerate(lines) if re.fullmatch("-[- ]*", line)), None)
    if rule is None:
        return []
    spans = [slice(*found.span()) for found in re.finditer("-+", lines[rule])]
    # What crosses the gap between two columns is the rest of a long title.
    above = [one for one in lines[:rule] if not any(one[s.stop :][:2].strip() for s in spans)]
    header = [" ".join(line[span].strip() for line in above).strip() for span in spans]
    rows, label, body = [], "", lines[rule + 1 :]
    for line, following in zip_longest(body, body[1:], fillvalue=""):
        if below := re.fullmatch(r"  (\S[^:]*):(?: (.*))?", line):
            rows[-1][below[1]] = below[2] or following.strip()  # a long path has its own line
        elif "  " in line and not line.lstrip().startswith("/"):
            cells = [line[span].strip() for span in spans]
            rows.append(dict(zip(header, [label or cells[0], *cells[1:]], strict=True)))
            label = ""
        elif following.startswith(" "):
            label = line
    return rows
