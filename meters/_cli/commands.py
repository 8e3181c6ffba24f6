"""What each command does, and how its outcome becomes an exit status."""

import json
import math
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from meters import logs
from meters._cli.files import reading, writing
from meters._cli.watch import follow
from meters._display import display_text
from meters._errors import MetersWarning
from meters.logs import Log, Runs
from meters.logs._analysis.groups import group_results
from meters.logs._files import find
from meters.logs._files.lines import EmptyLog, LineReader
from meters.logs._read.options import ReadOptions, checked_patterns
from meters.logs._render import text_tables
from meters.logs._render.export import write_csv, write_jsonl, write_parquet
from meters.logs._search.load import single_log_path
from meters.logs._validate import Validation
from meters.logs._watch import LogWatcher
from meters.schemas import json_schema
from meters.sinks._stdout import discard_stdout

OK, INVALID, WRONG_CALL = 0, 1, 2


def run(options: Namespace) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", MetersWarning)
        warnings.showwarning = lambda message, *_, **__: _print_error(f"warning: {message}")
        try:
            if options.command in ("summary", "explain", "validate", "plot", "export"):
                options.logs = find.expand_globs(options.logs)
            status = _COMMANDS[options.command](options)
            sys.stdout.flush()
            return status
        except BrokenPipeError:
            discard_stdout()
            return INVALID if options.command in ("validate", "check") else OK
        except KeyboardInterrupt:
            return 130
        except (OSError, ValueError, ImportError) as error:
            named = isinstance(error, OSError) and error.filename
            _print_error(f"{error.filename}: {error.strerror}" if named else str(error))  # type: ignore[union-attr]
            return INVALID if isinstance(error, EmptyLog) else WRONG_CALL


def summary(options: Namespace) -> int:
    result = _read(options.logs, options).summary()
    print(json.dumps(result) if options.json else result)
    return OK


def explain(options: Namespace) -> int:
    """A file without records is explained too, since that is when it is asked for."""
    with reading(options.logs) as on_read, warnings.catch_warnings():
        warnings.simplefilter("ignore", MetersWarning)  # The explanation says the same, and more.
        log = Log(options.logs if options.logs[1:] else options.logs[0], on_read, pattern=options.pattern)
    print(json.dumps(log.explain()) if options.json else log.explain())
    return OK if log.counts else INVALID


def check(options: Namespace) -> int:
    """If a file holds several runs, only the last is checked."""
    runs, results = _read_runs(options), []
    failures = set(options.fail_on or ("crashed", "diverged", "stopped"))
    if "stopped" in failures:
        failures.add("hung")  # A hung run has stopped too, and without a watchdog would be called so.
    for log in runs.values():
        if (file := log._contents.files[0]).next_run == math.inf:
            status, findings = health = log.check(options.stale)
            failed = not failures.isdisjoint([status, *(finding.kind for finding in findings)])
            findings_data = [finding._asdict() for finding in findings]
            results.append({"file": file.name, "status": status, "findings": findings_data, "ok": not failed})
            if not options.json:
                print(f"{display_text(file.name)}: {health}")
    if options.json:
        print(json.dumps(results))
    if not all(result["ok"] for result in results):
        return INVALID
    return WRONG_CALL if any(not problem.line for problem in runs.problems) else OK


def watch(options: Namespace) -> int:
    watcher = LogWatcher(options.logs, options.stale, ReadOptions(patterns=checked_patterns(options.pattern)))
    with suppress(KeyboardInterrupt):  # The usual way to end it.
        follow(watcher, max(options.interval, 0.05), options.once)
    return OK


def runs(options: Namespace) -> int:
    found = _read_runs(options)
    print(text_tables.FORMATS[options.format](found._table(options.group)))
    for result in group_results(found._entries, options.group) if options.group else ():
        for name, reason in result.left_out.items():
            _print_error(f"left out: {name} ({reason})")
    return OK


def report(options: Namespace) -> int:
    with writing(options.output, options.logs, (".html", ".htm")) as path:
        page = _read_runs(options)._report(options.group)
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(page)
    return OK


def validate(options: Namespace) -> int:
    validation, all_have_records, faults = Validation(), True, 0
    with reading(options.logs) as on_read:
        # The JSON is printed piece by piece, since a log can have any number of faults.
        print('{"faults": [' if options.json else "", end="")
        try:
            for path in options.logs:
                path = single_log_path(path) if find.is_folder(path) else path
                source, before = LineReader(path, on_read), validation.valid + validation.invalid
                for fault in validation.faults(source):
                    if options.json:
                        print("," if faults else "", json.dumps(fault._asdict()), sep="\n", end="")
                    else:
                        print(display_text(f"{fault.file}:{fault.line}: {fault.key}: {fault.reason}"))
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
            command = display_text(shlex.join(["meters", "export", *options.logs, "-o", "clean.jsonl"]))
            print(f"{validation.exportable} would pass after: {command}")
    return OK if ok else INVALID


def plot(options: Namespace) -> int:
    with writing(options.output, options.logs, (".png", ".svg", ".pdf", ".jpg")) as path:
        keys, style = options.keys or (), {"x": options.x, "log_y": options.log_y, "smooth": options.smooth}
        if options.group or any(map(find.holds_runs, options.logs)):
            _read_runs(options).plot(*keys, group=options.group, **style).savefig(path)
        else:
            _read(options.logs, options).plot(*keys, **style).savefig(path)
    return OK


def export(options: Namespace) -> int:
    with writing(options.output, options.logs, (".csv", ".parquet", ".jsonl")) as path:
        log = _read(options.logs, options)
        if path.endswith(".jsonl"):
            write_jsonl(log._dicts(options.type), path)
        elif path.endswith(".parquet"):
            write_parquet(log._columns(options.type), path)
        else:
            write_csv(log._columns(options.type, for_csv=True), path)
    return OK


def compare(options: Namespace) -> int:
    result = logs.compare(_read([options.a], options), _read([options.b], options))
    print(json.dumps(result) if options.json else result)
    return OK if options.max_slowdown is None else _judge_slowdown(result["speed"], options.max_slowdown)


def _judge_slowdown(speed: dict[str, Any], limit: float) -> int:
    """Judge by the training steps, or by the val steps if the logs have none."""
    phase = "train" if any(speed["train"]["records"]) else "val"
    interval = speed[phase]["interval"]
    if interval is None:
        _print_error(f"warning: --max-slowdown can't be judged: {speed[phase]['reason']}")
    elif interval[0] > 1 + limit:
        _print_error(
            f"B is at least {interval[0] - 1:.0%} slower than A, which is more than {limit * 100:g}%"
        )
        return INVALID
    return OK


def schema(options: Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return OK


_COMMANDS = {
    command.__name__: command
    for command in (summary, explain, check, watch, runs, report, validate, plot, export, compare, schema)
}


def _read(paths: Sequence[str], options: Namespace) -> Log:
    with reading(paths) as on_read:
        log = Log(paths if len(paths) > 1 else paths[0], on_read, pattern=options.pattern)
    if not log.counts:
        raise EmptyLog(f"no records in {', '.join(paths)}")
    return log


def _read_runs(options: Namespace) -> Runs:
    with reading(options.logs) as on_read:
        try:
            return Runs(options.logs, on_read, stale=options.stale, pattern=options.pattern)
        except EmptyLog as error:  # Status 1 would say that a run is unhealthy.
            raise ValueError(str(error)) from None


def _explain_no_records(source: LineReader) -> None:
    try:
        source.raise_unless_text()
        _print_error(f"no records in {source.name}; to check another format, `meters export` it to .jsonl")
    except EmptyLog as error:
        _print_error(str(error))


def _print_error(message: str) -> None:
    print(f"meters: {display_text(message)}", file=sys.stderr)
