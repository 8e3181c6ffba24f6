"""Real processes and real signals: every tool gives the run's true status, and a resume finishes it."""

import json
import re
from multiprocessing import get_context

import pytest

from meters import read_runs
from meters._cli import main
from tests.health import jobs
from tests.support import VALIDATOR, read_lines

pytestmark = pytest.mark.slow

UNFINISHED = ("SIGTERM", "kill -9", "sys.exit(0)")
CASES = [
    *((jobs.plain, ending, "stopped") for ending in (*UNFINISHED, "SIGTERM, handled", "break")),
    *((jobs.plain, ending, "finished") for ending in ("early stopping", "time limit")),
    *((jobs.hugging_face, "SIGTERM, handled", "stopped"),),
    *(
        (job, ending, status)
        for job in (jobs.lightning, jobs.hugging_face)
        for status, endings in (
            ("stopped", (*UNFINISHED, "told it is unfinished")),
            ("finished", ("break", "early stopping", "time limit")),
        )
        for ending in endings
    ),
]


def run(job, folder, ending):
    context = get_context("forkserver")  # The trainers are imported once, and not for each process.
    context.set_forkserver_preload([jobs.__name__])
    process = context.Process(target=job, args=(folder, ending))
    process.start()
    process.join(240)
    process.kill()
    return process.exitcode


def statuses(log, capsys):
    """By `check`, `watch`, the table of runs and the report; and the exit status of `check`."""
    capsys.readouterr()
    exit_status = main(["check", str(log), "--stale", "0s", "--json"])
    [checked] = json.loads(capsys.readouterr().out)
    main(["watch", str(log), "--stale", "0s", "--once"])
    watched = re.match(r".*?: (\w+)", capsys.readouterr().out)[1]
    [in_table] = read_runs(log, stale=0).table()["status"]
    main(["report", str(log), "--stale", "0s", "-o", str(log.with_suffix(".html"))])
    reported = re.search(r'<span class="status \w+">(\w+)<', log.with_suffix(".html").read_text())
    return {checked["status"], watched, in_table, reported[1]}, exit_status


@pytest.mark.parametrize(("job", "ending", "status"), CASES, ids=lambda x: getattr(x, "__name__", x))
def test_the_status_is_true_and_a_resume_finishes_the_run(job, ending, status, tmp_path, capsys):
    log = tmp_path / "stats.jsonl"
    assert run(job, tmp_path, ending) in (0, -9, -15)
    assert 20 <= read_lines(log)[-1]["step"] < 40
    assert statuses(log, capsys) == ({status}, int(status == "stopped"))

    assert run(job, tmp_path, None) == 0
    records = read_lines(log)
    for record in records:
        VALIDATOR.validate(record)
    last_epoch = [each["epoch"] for each in records if each["_type"] == "train_epoch"][-1]
    assert (last_epoch, records[-1]["_type"], records[-1]["finished"]) == ("4/4", "run_end", True)
    assert statuses(log, capsys) == ({"finished"}, 0)
    assert len(read_runs(log)) == 1
