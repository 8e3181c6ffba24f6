"""What each command does, and how its outcome becomes an exit status."""

import json
import os
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from meters import logs
from meters._cli.files import reading, writing
from meters._errors import MetersWarning
from meters.logs import Log
from meters.logs._display import shown
from meters.logs._export import WRITERS
from meters.logs._source import EmptyLog, Source
from meters.logs._validate import Validation
from meters.schemas import json_schema
from meters.sinks._stdout import discard_stdout

OK, INVALID, WRONG_CALL = 0, 1, 2


def run(options: Namespace) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", MetersWarning)
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            status = _COMMANDS[options.command](options)
            sys.stdout.flush()
            return status
        except BrokenPipeError:
            discard_stdout()
            return INVALID if options.command == "validate" else OK
        except KeyboardInterrupt:
            return 130
        except (OSError, ValueError, ImportError) as error:
            named = isinstance(error, OSError) and error.filename
            _say(f"{error.filename}: {error.strerror}" if named else str(error))  # type: ignore[union-attr]
            return INVALID if isinstance(error, EmptyLog) else WRONG_CALL


def summary(options: Namespace) -> int:
    result = _read(options.logs).summary()
    print(json.dumps(result) if options.json else result)
    return OK


def validate(options: Namespace) -> int:
    validation, all_have_records, faults = Validation(), True, 0
    with reading(options.logs) as on_read:
        # The JSON is printed piece by piece, since a log can have any number of faults.
        print('{"faults": [' if options.json else "", end="")
        try:
            for path in options.logs:
                source, before = Source(path, on_read), validation.valid + validation.invalid
                for fault in validation.faults(source):
                    if options.json:
                        print("," if faults else "", json.dumps(fault._asdict()), sep="\n", end="")
                    else:
                        print(shown(f"{fault.file}:{fault.line}: {fault.key}: {fault.reason}"))
                    faults += 1
                if validation.valid + validation.invalid == before:
                    all_have_records = False
                    _explain_no_records(source)
        except BaseException:
            all_have_records = False
            raise
        finally:
            ok = all_have_records and not validation.invalid
            if options.json:
                print("],", json.dumps(vars(validation) | {"ok": ok})[1:])
    if not options.json:
        others = f", {validation.other_lines} other lines" if validation.other_lines else ""
        print(f"{validation.valid} valid, {validation.invalid} invalid{others}")
        if validation.exportable:
            command = shown(shlex.join(["meters", "export", *options.logs, "-o", "clean.jsonl"]))
            print(f"{validation.exportable} would pass after: {command}")
    return OK if ok else INVALID


def plot(options: Namespace) -> int:
    with writing(options.output, options.logs, (".png", ".svg", ".pdf", ".jpg")) as path:
        _read(options.logs).plot(*options.keys or ()).savefig(path)
    return OK


def export(options: Namespace) -> int:
    with writing(options.output, options.logs, tuple(WRITERS)) as path:
        WRITERS[os.path.splitext(path)[1]](_read(options.logs), options.type, path)
    return OK


def compare(options: Namespace) -> int:
    result = logs.compare(_read([options.a]), _read([options.b]))
    print(json.dumps(result) if options.json else result)
    return OK


def schema(options: Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return OK


_COMMANDS = {command.__name__: command for command in (summary, validate, plot, export, compare, schema)}


def _read(paths: Sequence[str]) -> Log:
    with reading(paths) as on_read:
        log = Log(paths if len(paths) > 1 else paths[0], on_read)
    if not log.counts:
        raise EmptyLog(f"no records in {', '.join(paths)}")
    return log


def _explain_no_records(source: Source) -> None:
    try:
        source.explain_no_records()
        _say(f"no records in {source.name}")
    except EmptyLog as error:
        _say(str(error))


def _say(message: str) -> None:
    print(f"meters: {shown(message)}", file=sys.stderr)
