"""Plain text for people."""

from collections.abc import Sequence

HOURS_FROM_SECONDS = 5400


def duration(seconds: float) -> str:
    for limit, unit, size in (
        (90, "s", 1),
        (HOURS_FROM_SECONDS, "min", 60),
        (72 * 3600, "h", 3600),
    ):
        if seconds < limit:
            return f"{seconds / size:.{unit == 'h':d}f} {unit}"
    return f"{seconds / 86400:,.0f} days"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
