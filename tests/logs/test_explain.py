"""`explain` on tables, JSON rows and records that name their type."""

import json

import pytest

from meters import MetersWarning, read_log
from meters._cli import main
from tests.support import lines


def parts(log):
    return {
        part["name"]: (part["count"], part["example"], part["became"]) for part in log.explain()[0]["parts"]
    }


def test_each_column_has_its_count_an_example_and_what_it_became(read):
    log = read("epoch,train_loss,learning_rate,val_loss\n1,2.5,0.1,\n2,1.5,0.1,1.75\n")
    assert log.explain()[0]["format"] == "CSV"
    assert parts(log) == {
        "epoch": (2, "1", {"train_epoch": ["epoch"], "val_epoch": ["epoch"]}),
        "train_loss": (2, "2.5", {"train_epoch": ["loss"]}),
        "learning_rate": (2, "0.1", {"train_epoch": ["lr"]}),
        "val_loss": (1, "1.75", {"val_epoch": ["loss"]}),
    }
    assert "val_loss       1      1.75     val_epoch loss" in str(log.explain())


def test_a_derived_column_is_followed_and_a_dropped_one_is_named(read):
    log = read("step,train_loss_step,hp_metric\n49,2.5,-1\n")
    assert parts(log)["step"] == (1, "49", {"train_iter": ["step"]})
    assert "hp_metric        1      -1       not read" in str(log.explain())


def test_typed_records_are_explained_by_type_with_the_problems(read):
    with pytest.warns(MetersWarning):
        log = read(lines({"_type": "val_epoch", "_v": 1, "loss": 1.5}) + '{"_type": "val_ep')
    assert parts(log)["val_epoch"][::2] == (1, {"val_epoch": ["_v", "loss"]})
    assert log.explain()[0]["problems"] == [{"line": 2, "reason": "is cut off"}]


def test_rows_without_a_position_are_shown_as_unread(tmp_path, capsys):
    (tmp_path / "log").write_text(lines({"it": 1, "cost": 2.5}, {"it": 2, "cost": 1.5}))
    assert main(["explain", str(tmp_path / "log"), "--json"]) == 1
    [file] = json.loads(capsys.readouterr().out)
    unread = {part["name"]: (part["count"], part["became"]) for part in file["parts"]}
    assert (file["format"], unread["it"], unread["cost"]) == (None, (2, {}), (2, {}))


def test_each_of_several_files_is_explained(tmp_path):
    (tmp_path / "a").write_text("epoch,loss\n1,2.5\n")
    (tmp_path / "b").write_text(lines({"step": 1, "loss": 2.5}))
    assert [file["format"] for file in read_log([tmp_path / "a", tmp_path / "b"]).explain()] == [
        "CSV",
        "JSON rows",
    ]
