"""The table of runs as text."""

import csv
import io
import json

from meters._cli import main
from tests.logs.samples import write_sweep_run

NASTY = "=a|b_$<script>&\\"


def test_names_and_settings_stay_text(tmp_path, clock, capsys):
    write_sweep_run(tmp_path / f"{NASTY}.jsonl", clock, lr=0.1, note=NASTY)
    write_sweep_run(tmp_path / "plain.jsonl", clock, lr=0.1)

    def table(form):
        assert main(["runs", str(tmp_path), "--format", form]) == 0
        return capsys.readouterr().out

    assert json.loads(table("json"))[0]["config/note"] == NASTY
    assert next(csv.DictReader(io.StringIO(table("csv"))))["run"] == f"'{NASTY}"
    assert table("markdown").count(r"=a\|b\_\$\<script\>\&\\ |") == 2
    assert table("latex").count(r"=a\textbar{}b\_\$\textless{}script\textgreater{}\&\textbackslash{}") == 2
