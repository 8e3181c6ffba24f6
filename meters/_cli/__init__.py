"""The `meters` command. This file imports nothing slow, so that `--help` answers at once."""

import argparse
import re
from collections.abc import Sequence

from meters import __version__

_FAILURES = (
    *("crashed", "hung", "diverged", "stopped"),
    *("spike", "slowdown", "data_bound", "memory_growth", "overfit", "stall", "straggler"),
)
_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    from meters._cli.commands import run

    return run(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="meters",
        description="Read, check and plot training logs.",
        epilog="Exit status: 0 success; 1 a failed check, or invalid or no records; "
        "2 a wrong call or an unreadable file.",
    )
    parser.add_argument("--version", action="version", version=f"meters {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, logs: bool = True, json: bool = False) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if logs:
            each.add_argument(
                "logs", nargs="+", metavar="LOG", help="a log, a folder or a glob; - is standard input"
            )
        if name not in ("validate", "schema"):
            each.add_argument(
                "--pattern",
                action="append",
                metavar="REGEX",
                help="read matching lines by the named groups, and guess nothing; may be repeated",
            )
        if json:
            each.add_argument("--json", action="store_true", help="print the result as JSON")
        return each

    command("summary", "show the status, progress, the best epoch, speed and restarts", json=True)
    command("explain", "show how a log was read, and suggest a --pattern for what was not", json=True)
    check = command("check", "tell whether each run is healthy, and exit 1 if one is not", json=True)
    check.add_argument(
        "--fail-on",
        nargs="+",
        action="extend",
        choices=_FAILURES,
        metavar="KIND",
        help=f"exit 1 for these only: {', '.join(_FAILURES)}; by default the first four",
    )
    watch = command("watch", "follow growing logs, until Ctrl-C")
    watch.add_argument("--interval", type=_duration, default=1.0, help="time between updates; by default 1s")
    watch.add_argument("--once", action="store_true", help="print once, and exit")
    runs = command("runs", "print a row for each run, or for each group of runs")
    runs.add_argument("--group", nargs="+", action="extend", metavar="KEY", help="settings to group by")
    runs.add_argument("--format", choices=("table", "csv", "markdown", "latex", "json"), default="table")
    report = command("report", "write the runs' table, findings, settings and curves as one offline page")
    report.add_argument("-o", "--output", required=True, help="an .html file")
    report.add_argument(
        "--group",
        nargs="+",
        action="extend",
        metavar="KEY",
        help="settings to group by; by default those that differ, without the seed and each run's own name",
    )
    command("validate", "check every record, and print file:line: key: what is wrong", json=True)
    plot = command("plot", "draw curves; several logs are overlaid")
    plot.add_argument("-o", "--output", required=True, help="a .png, .jpg, .svg or .pdf file")
    plot.add_argument(
        "-k",
        "--keys",
        nargs="+",
        action="extend",
        metavar="KEY",
        help="by default, the loss and the main metric",
    )
    plot.add_argument("-x", choices=("epoch", "step", "elapsed", "samples", "tokens"), help="the x axis")
    plot.add_argument("--log-y", action="store_true", help="a logarithmic y axis")
    plot.add_argument(
        "--smooth", type=int, metavar="N", help="train records under each smoothed point; 0 is none"
    )
    plot.add_argument(
        "--group", nargs="+", action="extend", metavar="KEY", help="draw the mean of each group"
    )
    for each in (check, watch, runs, report, plot):
        each.add_argument(
            "--stale",
            type=_duration,
            help="time without a record after which a run counts as over, such as 0, 10m or 2h",
        )
    export = command("export", "write the records as a table, or as JSON lines in the format of meters")
    export.add_argument("-o", "--output", required=True, help="a .csv, .parquet or .jsonl file")
    export.add_argument("-t", "--type", help="one record type, such as val_epoch; by default all")
    compare = command("compare", "tell whether run B is faster than run A", logs=False, json=True)
    compare.add_argument("a", metavar="A", help="the log of the run before the change")
    compare.add_argument("b", metavar="B", help="the log of the run after it")
    compare.add_argument(
        "--max-slowdown",
        type=_percentage,
        metavar="10%",
        help="exit 1 if B is slower than A by more than this, with 95%% confidence",
    )
    command("schema", "print the JSON Schema of all record types", logs=False)
    return parser


def _duration(text: str) -> float:
    if not (match := re.fullmatch(f"{_NUMBER}([smhd]?)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 10m, 2h or 1d")
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(match[2], 1)


def _percentage(text: str) -> float:
    """A bare number could be a fraction or a percentage."""
    if not (match := re.fullmatch(f"{_NUMBER}%|(0)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage; write it with its sign, as in 10%")
    return float(match[1] or 0) / 100
