"""Each format, on short files written for the purpose."""

import bz2
import gzip
import json
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meters import MetersWarning
from meters.logs._files import byte_reader
from tests.logs.samples import FILES, STATE
from tests.support import lines, quiet

TABLES = ("lightning", "ultralytics", "yolov5", "timm", "keras", "phases")


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_as(read, name):
    text, format_name, expected = FILES[name]
    log = read(text)
    records = [record.to_dict() for record in log.records()]
    assert [record["_type"] for record in records] == [kind for kind, _ in expected]
    for record, (_, values) in zip(records, expected, strict=True):
        assert {key: record[key] for key in values} == values
    assert log.summary()["format"] == format_name


@pytest.mark.parametrize("name", ["state", "nanogpt", "lightning", "mmcv by steps"])
def test_a_writers_own_order_is_no_restart(read, name):
    assert read(FILES[name][0]).summary()["restarts"] == 0


def test_the_best_follows_the_files_choice_then_a_headline_then_the_loss(read):
    def best(text):
        return [(each["key"], each["value"]) for each in read(text).summary()["best"]]

    assert best(FILES["state"][0]) == [("wer", 0.5)]
    assert best("epoch,val_loss,val_f1,val_accuracy\n1,1,0.9,0.5\n2,2,0.8,0.6\n") == [("accuracy", 0.6)]
    assert best("epoch,val_loss,val_other\n1,1.5,1\n2,2.5,2\n") == [("loss", 1.5)]


def test_a_pose_models_best_is_not_that_of_its_boxes(read):
    [best] = read("epoch,metrics/mAP50-95(B),metrics/mAP50-95(P)\n1,0.9,0.1\n2,0.8,0.2\n").summary()["best"]
    assert (best["key"], best["epoch"]) == ("mAP50-95(P)", 2)


def test_progress_is_the_last_step_and_no_val_sets_length(read):
    state = STATE | {"log_history": STATE["log_history"][:2]}
    assert read(json.dumps(state, indent=2)).summary()["progress"]["step"] == 20
    assert (
        read(lines({"mode": "val", "epoch": 5, "iter": 7, "top1_acc": 0.5})).summary()["progress"]["iter"]
        is None
    )


def test_an_evaluation_after_training_is_not_the_files_choice(read):
    restarts = [
        {"eval_loss": 1.5, "step": 9},
        {"train_runtime": 1.0, "step": 9},
        {"eval_loss": 0.5, "step": 9},
    ]
    log = read(json.dumps({"best_metric": 1.5, "global_step": 9, "log_history": restarts, "max_steps": 9}))
    assert (log.summary()["best"][0]["value"], log.counts["run_end"]) == (1.5, 1)


@pytest.mark.parametrize(
    ("max_steps", "flags", "ends"),
    [
        pytest.param(10, {}, [True], id="at its total"),
        pytest.param(99, {}, [], id="before Transformers stored its flags"),
        pytest.param(99, {"should_save": True, "should_training_stop": False}, [], id="in the middle"),
        pytest.param(99, {"should_save": True, "should_training_stop": True}, [True], id="stopped early"),
        pytest.param(99, {"should_save": False, "should_training_stop": True}, [], id="saved on SIGTERM"),
    ],
)
def test_only_a_runs_last_checkpoint_is_finished(read, max_steps, flags, ends):
    state = STATE | {"global_step": 10, "max_steps": max_steps, "log_history": STATE["log_history"][:3]}
    log = read(json.dumps(state | {"stateful_callbacks": {"TrainerControl": {"args": flags}}}, indent=2))
    assert [record.finished for record in log.records() if record.type == "run_end"] == ends
    assert (log.check().status == "finished") == bool(ends)


def test_an_epoch_written_twice_is_a_resume(read):
    log = read("epoch,loss,val_acc\n1,1.5,10\n2,1.5,20\n3,1.5,50\n3,1.5,30\n4,1.5,40\n")
    assert (log.summary()["restarts"], log.summary()["best"][0]["value"]) == (1, 40)


def test_transformers_zero_loss_with_a_nan_norm_is_a_divergence(read):
    rows = [
        f"{{'loss': {loss}, 'grad_norm': {norm}, 'learning_rate': 0.1, 'epoch': 0.0}}\n"
        for loss, norm in ((2.5, 1.0), (0.0, "nan"))
    ]
    assert [read(text).check().status for text in (rows[0], "".join(rows))] == ["running", "diverged"]


def test_another_type_is_no_row(read):
    assert read(lines({"_type": "cfg", "step": 1, "lr": 0.5}, {"step": 2, "lr": 0.5})).counts == {
        "train_iter": 1
    }


def test_another_tools_null_is_absent_and_its_nan_is_counted(read):
    assert read('{"step": 1, "loss": NaN, "acc": null}').summary()["nonfinite"] == {"loss": 1}


def as_spreadsheet(text, delimiter, decimal):
    return (
        text.replace(",", "\0").replace("\0", delimiter)
        if decimal == "."
        else "".join(
            (line if "epoch" in line else line.replace(".", "\1")).replace(",", delimiter).replace("\1", ",")
            for line in text.splitlines(keepends=True)
        )
    )


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: as_spreadsheet(text, ";", ","),
        lambda text: as_spreadsheet(text, "\t", "."),
        lambda text: as_spreadsheet(text, "\t", ",").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: "Results of the second try,,\n,,\n" + text.replace("\n", "\n,,,\n"),
        lambda text: "".join(line.upper() if "epoch" in line else line for line in text.splitlines(True)),
        lambda text: "".join(line.title() if "epoch" in line else line for line in text.splitlines(True)),
        lambda text: text.rstrip(),
        lambda text: bz2.compress(text.encode()),
        lambda text: lzma.compress(text.encode()),
    ],
)
def test_a_table_saved_another_way_is_the_same(read, name, save):
    text = FILES[name][0]
    # Only the case of a name that no known writer fixes is lost.
    got, expected = (
        read(each).to_pandas().rename(columns={"lr-Adam": "lr-adam"}) for each in (save(text), text)
    )
    assert got.drop(columns="line").equals(expected.drop(columns="line"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,1,5", "decimal commas"),
        ('2,"1,234"', "thousands separator"),
        ("2", "cut off"),
        ('2,"1', "broken quote"),
        ("mean,2", "not a number"),
    ],
)
def test_an_unclear_row_names_its_cause_and_costs_no_other(read, row, cause):
    with pytest.warns(MetersWarning, match=f"line 3: .*{cause}"):
        log = read(f"epoch,loss\n1,2.5\n{row}\n3,1.5\n")
    assert log.to_polars()["loss"].to_list() == [2.5, 1.5]


@pytest.mark.parametrize(
    ("cell", "number"),
    [("4,491.25", 4491.25), ("-1.004.491,25", -1004491.25), ("4\xa0491,25", 4491.25), ("4 491", 4491)],
)
def test_thousands_that_are_clear_are_read(read, cell, number):
    assert [record.loss for record in read(f"epoch;loss;lr\n1;{cell};1\n").records()] == [number]


def test_a_torn_state_gives_its_whole_rows(read):
    text = FILES["state"][0]
    with pytest.warns(MetersWarning, match="cut off"):
        assert read(text[: text.index('"loss": 1.0')]).counts == {"val_epoch": 2, "train_iter": 1}


def test_dockers_wrapping_makes_no_difference(read):
    text = FILES["metric logger"][0]
    pieces = [piece for line in text.splitlines(True) for piece in (line[:20], line[20:])]
    wrapped = "".join(
        json.dumps({"log": piece, "stream": "stdout"}, separators=(",", ":")) + "\n" for piece in pieces
    )
    assert list(read(wrapped).records()) == list(read(text).records())


def test_an_unknown_format_lists_those_that_are_read(read):
    with pytest.warns(MetersWarning, match="no records in a format.*Lightning.*Ultralytics"):
        read("Epoch 1 took long\n")
    with pytest.raises(ValueError, match=r"binary file.*TensorBoard"):
        read(b"PK\3\4" + bytes(range(256)))


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_may_inflate_only_so_far(read, monkeypatch, pack):
    monkeypatch.setattr(byte_reader, "BASE_LIMIT", 2**19)
    with pytest.warns(MetersWarning, match="inflates past the limit"):
        assert read(pack(b"epoch,loss\n1,2.5\n" + (b" " * 999 + b"\n") * 20_000)).counts == {"train_epoch": 1}


def test_a_table_may_have_more_columns_than_the_limit_on_keys(read):
    names = [f"class{number}" for number in range(10_001)]
    log = read(",".join(["step", *names]) + "\n" + ",".join(["1"] * 10_002) + "\n")
    assert list(log.to_pandas("train_iter"))[1:10_002] == names


PIECES = [
    *(bytes([byte]) for byte in b"{}[]\"',;:\t\n\r\0\xff-e9/. "),
    b"NaN",
    b"1e999",
    b"9" * 30,
    b"null",
    b"_type",
]


@quiet
@pytest.mark.parametrize("name", [name for name in FILES if name != "a late epoch 0"])
@settings(max_examples=40)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(PIECES)), max_size=4))
def test_a_damaged_file_never_crashes_the_reader(read, name, changes):
    data = bytearray(FILES[name][0].encode() * (1 if name in ("state", "array") else 2))
    for place, length, piece in changes:
        start = int(place * len(data))
        data[start : start + length] = piece
    log = read(bytes(data))
    assert len(log.to_polars()) == len(list(log.records())) == sum(log.counts.values())
    json.dumps(log.summary(), allow_nan=False)


ODD = st.sampled_from([None, True, -1, 0, 2**63, 1e300, float("nan"), 0.5, "", "x", [], [1], {}, {"a": 1}])


@pytest.mark.slow
@quiet
@pytest.mark.parametrize(
    "name", ["state", "steps", "wandb", "detectron2", "detr", "mmengine by epochs", "mmcv by steps"]
)
@settings(max_examples=60)
@given(st.data())
def test_a_value_of_any_type_never_crashes_a_format(read, name, data):
    text = FILES[name][0]
    state = json.loads(text) if name == "state" else None
    rows = state["log_history"] if state else [json.loads(line) for line in text.splitlines() * 3]
    for _ in range(3):
        row = data.draw(st.sampled_from(rows))
        row[data.draw(st.sampled_from([*row, "name", "_type", "rank", "max_epoch", "epochs_done"]))] = (
            data.draw(ODD)
        )
    log = read(json.dumps(state, indent=1) if state else lines(*rows))
    assert len(log.to_polars()) == len(list(log.records())) == sum(log.counts.values())
    json.dumps(log.summary(), allow_nan=False)
