"""`doctor`: is this host fit to crawl?"""

from engine.commands.options import parser_for, settings_of


def doctor_command(arguments: list[str]) -> int:
    parser = parser_for(
        "Check this host for what would spoil a crawl. It sends each router up to 3 queries.", network=True
    )
    settings = settings_of(parser.parse_args(arguments))

    from engine.watch.doctor import examine

    findings = list(examine(settings))
    for finding in findings:
        print(finding)
    return int(any(finding.verdict == "FAIL" for finding in findings))
