"""The `meters` command. This file imports nothing slow, so that `--help` answers at once."""

import argparse
from collections.abc import Sequence

from meters import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    from meters._cli.commands import run

    return run(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="meters",
        description="Read, check and plot training logs.",
        epilog="Exit status: 0 success, 1 invalid or no records, 2 a wrong call or an unreadable file.",
    )
    parser.add_argument("--version", action="version", version=f"meters {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, logs: bool = True, json: bool = False) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if logs:
            each.add_argument(
                "logs", nargs="+", metavar="LOG", help="a log, gzipped or not; - is standard input"
            )
        if json:
            each.add_argument("--json", action="store_true", help="print the result as JSON")
        return each

    command("summary", "show progress, the best epoch, speed and restarts", json=True)
    command("validate", "check every record, and print file:line: key: what is wrong", json=True)
    plot = command("plot", "draw curves; several logs are overlaid")
    plot.add_argument("-o", "--output", required=True, help="a .png, .svg or .pdf file")
    plot.add_argument(
        "-k",
        "--keys",
        nargs="+",
        action="extend",
        metavar="KEY",
        help="by default, the loss and the main metric",
    )
    export = command("export", "write the records as a table, or as JSON lines in the format of meters")
    export.add_argument("-o", "--output", required=True, help="a .csv, .parquet or .jsonl file")
    export.add_argument("-t", "--type", help="one record type, such as val_epoch; by default all")
    compare = command("compare", "tell whether run B is faster than run A", logs=False, json=True)
    compare.add_argument("a", metavar="A", help="the log of the run before the change")
    compare.add_argument("b", metavar="B", help="the log of the run after it")
    command("schema", "print the JSON Schema of all record types", logs=False)
    return parser
