"""Snapshots and their differences as text for a terminal."""

import datetime
from collections.abc import Iterable, Sequence
from typing import Any

from storage.snapshots import Snapshot


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [head, *([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


def of_snapshots(snapshots: list[Snapshot]) -> str:
    def row(each: Snapshot) -> list[object]:
        start = f"{datetime.datetime.fromtimestamp(each.start, datetime.UTC):%FT%TZ}"
        guess = [each.estimate.size, f"{each.estimate.coverage:.1%}"] if each.estimate else ["", ""]
        state = "complete" if each.complete else "cut short"
        return [str(each.number), start, each.end - each.start, each.zone or "all", each.responsive, *guess, state]

    return _table("number start seconds zone responsive estimated_size coverage state".split(), map(row, snapshots))


def of_diff(found: dict[str, Any]) -> str:
    text = (
        "From snapshot {from} to {to}: {joined:,} joined, {left:,} left, {changed_id:,} changed ID, {stayed:,} stayed."
    )
    notes = [f" Only zone {found['zone']} is compared."] * bool(found["zone"])
    notes += [" One was cut short, so many only seem to have joined or left."] * (not found["complete"])
    return text.format(**found) + "".join(notes)


def of_churn(found: dict[str, Any]) -> str:
    head = "from to seconds joined left stayed".split()
    lines = [_table(head, ([step[name] for name in head] for step in found["steps"]))]
    if found["sampled_share"] < 1:
        lines.append(f"Scaled up from {found['sampled_share']:.1%} of the addresses.")
    if curve := found["sessions"]:
        shown = curve[:: -(-len(curve) // 10)]
        lines += [
            "",
            _table(["seconds", "sessions lasting longer"], ([p["seconds"], f"{p['lasting']:.1%}"] for p in shown)),
        ]
    if found["median_session_seconds"] is not None:
        lines.append(f"Half of all sessions end within {found['median_session_seconds']:,} s.")
    return "\n".join(lines)
