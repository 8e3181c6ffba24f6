"""What else a job's output holds, and files that are no logs."""

import pytest

from meters import MetersWarning
from tests.logs.plain.helpers import TRAIN, by_epoch, column


@pytest.mark.parametrize(
    "prefix",
    [
        "2031-04-05 06:07:08,009 - __main__ - INFO - ",
        "[2031-04-05 06:07:08 tiny_224] (main.py 160): INFO ",
        "I0405 06:07:08.123456 4711 solver.cpp:228] ",
        "INFO:root:",
        "[INFO] 2031-04-05 06:07:08,009 [     main.py:  139]:\t",
        "04/05/2031 06:07:08 - INFO - trainer -   ",
        "2031-04-05 06:07:08.009 | INFO     | __main__:train:88 - ",
        "Sat Apr  5 06:07:08 2031 ",
        "[06:07:08] ",
        "2031-04-05 06:07:08,009 test.py[line:5] INFO ",
    ],
)
def test_a_loggers_prefix_is_no_value(read, prefix):
    log = read(by_epoch(prefix + "step {e}0, loss = {t}"))
    assert [{key: x for key, x in each.items() if key != "elapsed"} for each in log._dicts(None)] == [
        {"_type": "train_iter", "step": step, "loss": loss}
        for step, loss in zip((10, 20, 30), TRAIN, strict=True)
    ]


def test_a_few_dicts_among_many_lines_do_not_decide_the_format(read):
    log = read(by_epoch("step {e} loss {t}", epochs=range(8)) + "{'epoch': 1, 'eval_loss': 0.5}\n")
    assert log.counts == {"train_iter": 8}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("loss", "\x1b[1;32mloss\x1b[0m").replace("\n", "\x1b[39m\n"),
    ],
    ids=["CRLF", "CR", "BOM", "UTF-16", "colours"],
)
def test_a_file_saved_another_way_gives_the_same_table(read, resave):
    text = by_epoch("Epoch {e}/3", "[1/2] loss {v}", "[2/2] loss {t}", "val loss {v}")
    table = read(text).to_pandas()
    assert len(table) == 9
    assert read(resave(text)).to_pandas().equals(table)


def test_a_warning_that_is_run_on_costs_no_row(read):
    warning = "/lib/python3.9/data.py:238: UserWarning: expected 3 items, so the best is kept with acc 0.5"
    log = read(by_epoch("iter {e} || Loss: {t} || " + warning))
    assert list(log._dicts(None))[-1] == {"_type": "train_iter", "step": 3, "loss": 0.7}


@pytest.mark.parametrize("stray", ["^[[B", "[32m[0m", "worker ready "])
def test_stray_text_before_one_line_costs_no_row(read, stray):
    log = read(by_epoch("step {e} loss {t}") + stray + "step 4 loss 0.6\n")
    assert column(log, "train_iter", "step") == [1, 2, 3, 4]


def test_a_script_may_print_its_source_before_it_trains(read):
    steps = "".join(f"step:{step}/30 train_time:{step}00ms\n" for step in range(30))
    log = read(
        "import os\nimport torch\ndef train():\n    pass\n" + steps + by_epoch("step:{e}0/30 val_loss:{v}")
    )
    assert column(log, "val_epoch", "loss") == [0.95, 0.85, 0.75]


@pytest.mark.parametrize(
    "text",
    [
        "import torch\nimport os\ndef train():\n    loss = 0.0\n    step = 0\n    loss = 0.5\n    step = 1\n",
        "import torch\nimport os\ndef train():\n    pass\n"
        + by_epoch("# Epoch {e} loss {t}", epochs=range(30)),
        "- [Data](#data)\n- [Use](#use)\nSee [it](https://example.org).\n" + by_epoch("step {e} loss {t}"),
        by_epoch("Epoch {e} loss {t}", "Epoch {e} loss {v}"),
        "epochs: 90\nloss_weight: 0.5\nstep: 30\nepochs: 90\nloss_weight: 0.25\nstep: 60\n",
        by_epoch(
            "As we argue in the text above, after epoch {e} a loss of {t} is what most of our readers "
            "would see here"
        ),
        by_epoch("10.0.0.{e} - - [05/Apr/2031:06:07:08 +0000] GET /loss/{e} 200 {t}"),
        by_epoch("{e} packets transmitted, {e} received, {t}% packet loss, time 30ms"),
        by_epoch("step {e} took {t}s"),
        by_epoch("loss {t}"),
        by_epoch("step {e}: {t} loss {a} acc"),
        "Epoch 1 loss 0.5\n",
    ],
    ids=[
        "code",
        "comments",
        "README",
        "pairs",
        "config",
        "paper",
        "server",
        "ping",
        "no loss",
        "no position",
        "names last",
        "once",
    ],
)
def test_other_text_gives_no_rows_and_a_pointer_to_explain(read, text):
    with pytest.warns(MetersWarning, match="meters explain"):
        assert read(text).counts == {}


def test_dicts_of_results_do_not_hide_the_train_lines(read):
    log = read(by_epoch("step {e}1 loss {v}", "step {e}2 loss {t}", "{{'eval_loss': {v}, 'epoch': {e}.0}}"))
    assert (log.counts["train_iter"], column(log, "val_epoch", "loss")) == (6, [0.95, 0.85, 0.75])
