"""Names, numbers and units on one line."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meters.logs._plain.lines.numerals import take_numerals
from tests.logs.plain.helpers import column


def first_record(read, text):
    log = read(f"step 1 | loss 0.9 | {text}\nstep 2 | loss 0.8 | {text}\n")
    return {
        key: value
        for key, value in next(log._dicts("train_iter")).items()
        if key not in ("_type", "step", "loss")
    }


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("acc: 0.5", {"acc": 0.5}),
        ("acc=0.5, f1 = 0.25", {"acc": 0.5, "f1": 0.25}),
        ("Acc 0.5 (0.6) Norm 2 (3)", {"acc": 0.5, "norm": 2}),
        ("acc: 81%", {"acc": 81}),
        ("tps: 2,280", {"tps": 2280}),
        ("tokens: 1,234,567.5", {"tokens": 1234567.5}),
        ("reward -1.5e-03", {"reward": -0.0015}),
        ("dt: 402ms", {"dt": 0.402}),
        ("Time: 1h 2m 3s", {"time": 3723}),
        ("time: 2.5 min", {"time": 150}),
        ("wait (ms): 250", {"wait": 0.25}),
        ("eta: 1 day, 2:03:04", {"eta": "1 day, 2:03:04"}),
        ("mem 512MB", {"mem": 0.5}),
        ("gpu_mem: 3.25G", {"gpu_mem": "3.25G"}),
        ("gpu_mem: 3250", {"gpu_mem_as_printed": 3250}),
        ("speed: 120.5 samples/s lr: 0.1", {"speed": 120.5, "lr": 0.1}),
        ("Learning Rate: 1e-4, Grad Norm: 2.5", {"lr": 1e-4, "grad_norm": 2.5}),
        ("bbox_mAP: 0.3, BLEU-4 31.5, Prec@1 7", {"bbox_mAP": 0.3, "BLEU-4": 31.5, "prec@1": 7}),
        ("ROUGE_L: 0.3, Box_Loss 2", {"ROUGE_L": 0.3, "box_loss": 2}),
        ("top 1 acc: 0.5, top 5 acc: 0.75", {"top1_acc": 0.5, "top5_acc": 0.75}),
        ("Accuracy: 9800/10000 (98%)", {"accuracy": 98}),
        ("accuracy: 25/100=0.25", {"accuracy": 0.25}),
        ("aux: tensor(0.5, device='cuda:0', grad_fn=<MeanBackward0>) lr: 0.1", {"aux": 0.5, "lr": 0.1}),
        ("loss scale: 1024.0", {"loss_scale": 1024}),
        ("norm: nan", {"norm": None}),
        # Unclear, so left out.
        ("acc: 0.5/0.6", {}),
        ("acc: 0,52", {}),
        ("version 1.2.3", {}),
        ("size: 3furlongs", {}),
    ],
)
def test_a_value_is_a_name_and_a_number(read, text, values):
    assert first_record(read, text) == values


@pytest.mark.parametrize(
    "name",
    [
        "loss",
        "Loss",
        "LOSS",
        "Batch loss",
        "Loss of batch",
        "Average train loss",
        "lm loss",
        "train/loss",
        "total_loss",
        "trainLoss",
    ],
)
def test_the_main_loss_is_called_loss(read, name):
    log = read(f"step 1, {name}: 0.9\nstep 2, {name}: 0.8\n")
    assert column(log, "train_iter", "loss") == [0.9, 0.8]


def test_a_plain_loss_is_the_main_one_beside_its_mean(read):
    log = read("step 1 avg_loss 0.7 loss 0.9\nstep 2 avg_loss 0.6 loss 0.8\n")
    assert column(log, "train_iter", "loss") == [0.9, 0.8]
    assert column(log, "train_iter", "avg_loss") == [0.7, 0.6]


@pytest.mark.parametrize("word", ["nan", "NaN", "inf", "-inf"])
def test_a_loss_that_is_not_finite_is_a_null(read, word):
    log = read(f"step 1 loss {0.9} lr 0.1\nstep 2 loss {word} lr 0.1\nstep 3 loss 0.7 lr 0.1\n")
    assert column(log, "train_iter", "loss") == [0.9, None, 0.7]


_NUMERALS = st.one_of(
    st.integers(-(10**15), 10**15).map(str),
    st.integers(0, 10**15).map("{:,}".format),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.floats(-1e6, 1e6).map("{:.4E}".format),
    st.floats(-1e6, 1e6).map("{:09.3f}".format),
)


@given(st.lists(st.tuples(st.sampled_from([" loss: ", " a=", " | ", ", (", "\n", " e "]), _NUMERALS)))
def test_a_block_gives_the_numbers_that_float_reads_one_by_one(parts):
    skeleton, values = take_numerals("".join(text + numeral for text, numeral in parts).encode())
    assert skeleton.decode() == "".join(text + "0" for text, _ in parts)
    assert values.tolist() == [float(numeral.replace(",", "")) for _, numeral in parts]


@given(st.text("0123456789.,-+eE: \nnaif/", max_size=60))
def test_any_text_gives_one_value_for_each_number_of_its_skeleton(text):
    skeleton, values = take_numerals(text.encode())
    assert len(values) == skeleton.count(b"0")
