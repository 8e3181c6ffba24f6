"""`pattern`, and what `explain` tells and suggests."""

import re
import shlex

import pytest

from meters import MetersWarning, read_log
from meters._cli import main
from meters.logs._read.options import ReadOptions, checked_patterns
from meters.logs._read.reader import LogReader
from tests.logs.plain.helpers import ACC, TRAIN, VAL, by_epoch, column


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.out"


def read_with(path, text, pattern):
    path.write_text(text, encoding="utf-8")
    return read_log(path, pattern=pattern)


def parts_of(path, text, pattern=None):
    path.write_text(text, encoding="utf-8")
    reader = LogReader(str(path), ReadOptions(patterns=checked_patterns(pattern)))
    list(reader.read())
    return reader.parts


@pytest.mark.parametrize("prepare", [str, re.compile, lambda pattern: [pattern]])
def test_a_patterns_groups_are_a_rows_names_and_nothing_else_is_read(path, prepare):
    text = by_epoch("it {e}0 L={t} V={v}", "Epoch {e} loss 5.{e}")
    log = read_with(path, text, prepare(r"it (?P<step>\d+) L=(?P<loss>\S+) V=(?P<val_loss>\S+)"))
    assert log.counts == {"train_iter": 3, "val_epoch": 3}
    assert (column(log, "train_iter", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)


def test_rows_without_a_position_are_numbered(path):
    log = read_with(path, by_epoch("L={t}", "V={v}"), [r"L=(?P<loss>\S+)", r"V=(?P<val_loss>\S+)"])
    assert column(log, "train_iter", "step") == column(log, "val_epoch", "step") == [1, 2, 3]


def test_the_position_may_be_on_another_patterns_line(path):
    patterns = [
        r"round (?P<epoch>\d+) of (?P<max_epoch>\d+)",
        r"L=(?P<loss>\S+)",
        r"M=(?P<mean>\S+)",
        r"A=(?P<val_acc>\S+)",
    ]
    log = read_with(path, by_epoch("round {e} of 9", "L={v}", "L={t}", "M={t}", "A={a}%"), patterns)
    assert log.counts == {"train_iter": 6, "train_epoch": 3, "val_epoch": 3}
    assert column(log, "val_epoch", "epoch") == ["1/9", "2/9", "3/9"]
    assert column(log, "val_epoch", "acc") == ACC


def test_patterns_that_match_one_line_give_one_row(path):
    log = read_with(
        path, "L=nan n=1,200 #7\n", [r"L=(?P<loss>\S+)", r"n=(?P<n>\S+)(?P<absent>x)?", r"#(?P<step>\d+)"]
    )
    assert list(log._dicts(None)) == [{"_type": "train_iter", "step": 7, "loss": None, "n": 1200}]


def test_a_group_may_give_the_phase_or_the_total(path):
    pattern = r"(?P<phase>\w+) (?P<step>\d+)/(?P<max_steps>\d+) (?P<loss>\S+)"
    log = read_with(path, by_epoch("train {e}/3 {t}", "valid {e}/3 {v}"), pattern)
    assert column(log, "val_epoch", "loss") == VAL
    assert log.check().status == "finished"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"L=(?P<loss>\S+", "doesn't compile"),
        (r"L=(\S+)", "has no named group"),
        (r"X=(?P<loss>\S+)", r"the pattern 'X=.*' matches no line"),
        (r"it (?P<step>\d+)", "only a position"),
    ],
)
def test_a_pattern_that_reads_nothing_says_why(path, pattern, message):
    with pytest.raises(ValueError, match=message):
        read_with(path, "it 1 L=0.5\n", pattern)


def test_of_several_patterns_the_one_that_matches_no_line_is_named(path):
    with pytest.warns(MetersWarning, match="the pattern 'V=.*' matches no line"):
        log = read_with(path, "L=0.5\n", [r"L=(?P<loss>\S+)", r"V=(?P<val_loss>\S+)"])
    assert log.counts == {"train_iter": 1}


def test_each_shape_has_its_count_an_example_and_what_it_became(path):
    read, unread, words = parts_of(
        path, by_epoch("Epoch {e} loss {t} val_acc {a}", "Epoch {e} accuracy {a}") + "Done\n"
    )
    assert read[:3] == ("Epoch # loss # val_acc #", 3, "Epoch 1 loss 0.90 val_acc 61")
    assert read.became == {"train_epoch": ["epoch", "loss"], "val_epoch": ["epoch", "acc"]}
    assert (unread.rows, unread.became, unread.reason) == (3, {}, "nothing says whether it is train or val")
    assert (words.reason, words.pattern) == ("it has no number", None)


def test_each_pattern_has_its_count_and_what_it_became(path):
    loss, score = parts_of(
        path, by_epoch("{e} L={t}", "A={a}"), [r"(?P<step>\d+) L=(?P<loss>\S+)", r"A=(?P<val_acc>\d+)"]
    )
    assert (loss.rows, loss.example, loss.became) == (3, "1 L=0.90", {"train_iter": ["step", "loss"]})
    assert score.became == {"val_epoch": ["acc"]}


@pytest.mark.parametrize(
    ("template", "kind", "key"),
    [
        ("it {e}0 L={t}", "train_iter", "l"),
        (
            "2031-04-05 06:07:08,009 INFO (epoch: {e}, time: 3.5s) KL: {t} D(x): 0.5",
            "train_epoch",
            "KL",
        ),
        ("\x1b[32m{e}00 {t} it's 1e-05\x1b[0m", "train_iter", "value_2"),
        ("[valid][INFO] - cost = {t}ms after 1,20{e} rows", "val_epoch", "cost"),
        ("fit:  {e}0%|█▍   | {e}/10 [00:01<00:09, 1.00it/s, q={t}]", "train_iter", "q"),
        ("cycle {e:4}: {t}, {v} avg", "train_iter", "value_2"),
    ],
)
def test_the_suggested_pattern_reads_its_shape_when_pasted(path, template, kind, key):
    text = by_epoch(template, epochs=(1, 2, 3))
    (part,) = parts_of(path, text)
    assert not part.became
    assert column(read_with(path, text, part.pattern), kind, key) == TRAIN


def test_a_known_writers_lines_are_explained_too(path):
    read, unread = parts_of(path, by_epoch("iter {e}: loss {t}, time 36.5ms", "sampled {a} words"))
    assert (read.rows, read.became) == (3, {"train_iter": ["step", "loss", "dt"]})
    assert (unread.became, unread.reason) == ({}, "this file's format has no such line")


def test_the_command_line_prints_a_pattern_that_it_takes_back(path, capsys):
    path.write_text(by_epoch("it's round {e}: q={t}"))
    main(["explain", str(path)])
    option = next(line for line in capsys.readouterr().out.splitlines() if "(?P<q>" in line)
    assert main(["check", str(path), *shlex.split(option[option.index("--pattern") :])]) == 0


def test_a_position_may_be_matched_with_its_total(path):
    log = read_with(path, by_epoch("{e}/3 L={t}", epochs=(0, 1, 2)), r"(?P<epoch>\S+) L=(?P<loss>\S+)")
    assert column(log, "train_epoch", "epoch") == ["1/3", "2/3", "3/3"]
