"""`snapshots`, `diff` and `report`: what the stored sweeps show."""

import json
import sys
from pathlib import Path

import msgspec

from engine.commands.options import parser_for, settings_of
from storage.errors import Failure
from storage.output import result_file


def snapshots_command(arguments: list[str]) -> int:
    parser = parser_for("List the sweeps in the store.", network=False)
    parser.add_argument("--json", action="store_true", help="one JSON object a line, with every field")
    options = parser.parse_args(arguments)

    from storage import snapshots, summaries
    from storage.store import Store

    with Store(Path(settings_of(options).data)) as store:
        found = snapshots.listed(store)
    print(
        msgspec.json.Encoder().encode_lines(found).decode().rstrip() if options.json else summaries.of_snapshots(found)
    )
    return 0


def diff_command(arguments: list[str]) -> int:
    parser = parser_for(
        "Compare snapshots A and B. Without them, show churn and session lengths over all.", network=False
    )
    parser.add_argument("numbers", metavar="A B", type=int, nargs="*")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument("--list", action="store_true", help="print each node that changed, as CSV")
    options = parser.parse_args(arguments)
    if len(options.numbers) not in (0, 2) or (options.list and not options.numbers):
        parser.error("name two snapshots; `snapshots` lists them")

    from storage import churn, export, snapshots, summaries
    from storage.store import Store

    with Store(Path(settings_of(options).data)) as store:
        pair = [snapshots.numbered(store, number) for number in options.numbers]
        if options.list:
            export.write((churn.CHANGE_COLUMNS, churn.changed_nodes(store, *pair)), "csv", sys.stdout.buffer)
            return 0
        if not pair and len(series := churn.comparable(store)) < 2:
            raise Failure("churn takes two complete snapshots of one zone. Sweep again.")
        found = churn.diff(store, *pair) if pair else churn.churn(store, series)
    print(json.dumps(found) if options.json else (summaries.of_diff if pair else summaries.of_churn)(found))
    return 0


def report_command(arguments: list[str]) -> int:
    parser = parser_for("Write a report on the store as one HTML file, or as JSON.", network=False)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: report.html; for JSON, standard output"
    )
    parser.add_argument("--json", action="store_true", help="the same figures as JSON; also chosen by a .json file")
    parser.add_argument("--snapshot", metavar="N", type=int, help="describe this sweep (default: the latest complete)")
    parser.add_argument("--geo", metavar="FILE", action="append", help="a MaxMind-format database; repeatable")
    options = parser.parse_args(arguments)
    settings, as_json = (
        settings_of(options),
        options.json or (options.output and options.output.suffix.lower() == ".json"),
    )
    output = options.output or (None if as_json else Path("report.html"))

    from storage.geo import Locator
    from storage.store import Store
    from web.analysis import analyse

    with Store(Path(settings.data)) as store, result_file(output, store.path) as out:
        figures = analyse(store, options.snapshot, Locator(settings.geo))
        if as_json:
            out.write(json.dumps(figures).encode() + b"\n")
        else:
            from web.report import render

            out.write(render(figures))
    if output:
        print(f"Wrote {output}.", file=sys.stderr)
    return 0
