"""Tools with aliases of their own. The lines follow their format strings, with made-up numbers."""

import pytest

from tests.logs.plain.helpers import ACC, TRAIN, VAL, by_epoch, column


def format_of(log):
    return log._contents.files[0].format


@pytest.mark.parametrize(
    "states",
    [
        "\r1/8 [==>...........] - ETA: 1:04 - loss: 7.0\b\b\b\r8/8 [==============] - 6s 22ms/step - "
        "loss: {t}",
        "8/8 - 6s - loss: {t}",
        "\x1b[1m1/8\x1b[0m \x1b[32m━━\x1b[37m━━━━━━━━━━\x1b[0m 3s 9ms/step - loss: 7.0\r8/8 "
        "━━━━━━━━━━━━ 1s 2ms/step - loss: {t}",
        "8/8 - 1s - 2ms/step - loss: {t}",
    ],
    ids=["2", "2, verbose=2", "3", "3, verbose=2"],
)
def test_keras(read, states):
    evaluate = "2/2 [==============] - 0s 2ms/step - loss: 0.1234\n"
    log = read(by_epoch("Epoch {e}/3", states + " - val_loss: {v} - val_acc: {a}") + evaluate)
    assert (format_of(log), log.counts) == ("Keras", {"train_epoch": 3, "val_epoch": 3})
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)
    assert log.check().status == "finished"


def test_megatron(read):
    log = read(
        by_epoch(
            " [2031-04-05 06:07:08] iteration      {e}00/     900 | consumed samples:     {e}600 | "
            "elapsed time per "
            "iteration (ms): 250.0 | learning rate: 1.000E-04 | global batch size:    16 | lm loss: "
            "{t}E+00 | loss "
            "scale: 4096.0 | grad norm: 1.500 | number of skipped iterations:   0 | number of nan "
            "iterations:   0 |",
            " validation loss at iteration {e}00 | lm loss value: {v}E+00 | lm loss PPL: 2.5E+00 | ",
        )
        + " validation loss at iteration 300 on test set | lm loss value: 5.0E+00 | lm loss PPL: 1.5E+02 | \n"
    )
    first = next(log._dicts("train_iter"))
    assert (first["step"], first["dt"], first["lr"], first["grad_norm"]) == (100, 0.25, 1e-4, 1.5)
    assert (first["loss"], first["loss_scale"], first["nan_iterations"]) == (0.9, 4096, 0)
    assert (column(log, "val_epoch", "loss"), column(log, "val_epoch", "ppl")) == (VAL, [2.5] * 3)
    assert column(log, "run_start", "max_steps") == [900]


def test_timm_and_the_running_mean_of_its_last_val_batch(read):
    train = (
        "Loss: {t} (1.00)  Time: 0.500s,  256.00/s  (0.600s,  213.33/s)  LR: 1.000e-03  Data: 0.010 (0.020)"
    )
    log = read(
        by_epoch(
            "Train: {e} [   0/20 (  5%)]  " + train,
            "Train: {e} [  19/20 (100%)]  " + train,
            "Test: [   0/7]  Time: 0.100 (0.100)  Loss:   3.000 ( 3.000)  Acc@1:  10.000 ( 10.000)",
            "Test: [   7/7]  Time: 0.100 (0.100)  Loss:   2.000 ( {v})  Acc@1:  20.000 ( {a}.000)",
            epochs=(4, 5, 6),
        )
    )
    assert next(log._dicts("train_iter")) == {
        "_type": "train_iter", "epoch": "5", "iter": "1/20", "loss": 0.9, "dt": 0.5, "samples_per_sec": 256,
        "lr": 0.001, "dt_data": 0.01,
    }  # fmt: skip
    assert (column(log, "val_epoch", "loss"), column(log, "val_epoch", "top1")) == (VAL, ACC)


def test_torchtitan(read):
    log = read(
        by_epoch(
            "[rank0]:[titan] 2031-04-05 06:07:0{e},500 - root - INFO - step: {e}0  loss:  {t}  "
            "grad_norm:  1.5  "
            "memory:  9.25GiB(19.50%)  tps: 7,288  tflops: 56.97  mfu: N/A",
            "[rank0]:[titan] 2031-04-05 06:07:0{e},900 - root - INFO - validate step: {e}0  loss:  {v}",
        )
    )
    assert column(log, "train_iter", "gpu_reserved") == ["9.25G"] * 3
    assert column(log, "train_iter", "tps") == [7288] * 3
    assert column(log, "val_epoch", "loss") == VAL


def test_llm_c(read):
    log = read(by_epoch("s:{e} tel:{v}", "s:{e} eval:0.25", "s:{e} trl:{t} lr:0.001 norm:1.5"))
    assert (column(log, "train_iter", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)
    assert column(log, "train_iter", "grad_norm") == [1.5] * 3


def test_mmengine_has_the_names_and_steps_of_its_json(read):
    prefix = "2031/04/05 06:07:08 - mmengine - INFO - "
    log = read(
        by_epoch(
            prefix + "Epoch(train)  [{e}][ 5/10]  lr: 1.0e-03  eta: 0:01:00  time: 0.5  data_time: 0.1  "
            "memory: 512  loss: {t}",
            prefix + "Epoch(val)  [{e}][2/4]    eta: 0:00:01  time: 0.2  data_time: 0.1  memory: 256  ",
            prefix + "Epoch(val) [{e}][4/4]    coco/AP: 0.{a}  coco/AP .5: 0.9  coco/AP (M): 0.3  data_time: "
            "0.1  time: 0.2",
        )
    )
    assert column(log, "train_iter", "step") == [5, 15, 25]
    assert column(log, "train_iter", "gpu_mem") == ["0.50G"] * 3
    assert column(log, "val_epoch", "coco/AP") == [0.61, 0.62, 0.63]
    assert {"coco/AP .5", "coco/AP (M)"} <= next(log._dicts("val_epoch")).keys()


@pytest.mark.parametrize(
    ("train", "val", "position"),
    [
        ("Epoch [{e}][5/10]", "Epoch(val) [{e}][500]", {"epoch": "3"}),
        ("Iter [{e}00/900]", "Iter(val) [500]", {"step": 300}),
    ],
)
def test_mmcv_does_not_take_the_val_sets_length_for_a_position(read, train, val, position):
    log = read(
        by_epoch(
            train
            + "\tlr: 1.0e-03, eta: 0:01:00, time: 0.5, data_time: 0.1, memory: 512, loss_cls: 0.1, loss: {t}",
            val + "\tbbox_mAP: 0.{a}, bbox_mAP_copypaste: 0.{a} 0.9 0.5",
        )
    )
    assert column(log, "train_iter", "loss") == TRAIN
    assert list(log._dicts("val_epoch"))[-1] == {"_type": "val_epoch", **position, "bbox_mAP": 0.63}


def test_detectron2_has_the_names_and_steps_of_its_json(read):
    prefix = "[04/05 06:07:08] d2.evaluation.testing INFO: copypaste: "
    log = read(
        by_epoch(
            "[04/05 06:07:08 d2.utils.events]:  eta: 0:01:00  iter: {e}9  total_loss: {t}  loss_cls: "
            "0.1    time: 0.5  "
            "data_time: 0.1   lr: 0.001  max_mem: 512M",
            *(prefix + text for text in ("Task: bbox", "AP,AP50,APs", "{a}.0000,80.5000,nan")),
        )
    )
    assert column(log, "train_iter", "step") == column(log, "val_epoch", "step") == [20, 30, 40]
    assert (column(log, "train_iter", "loss"), column(log, "val_epoch", "bbox/AP")) == (TRAIN, ACC)
    assert column(log, "val_epoch", "bbox/APs") == [None] * 3


@pytest.mark.parametrize(
    "templates",
    [
        [
            '[2031-04-05 06:07:08,009][train_inner][INFO] - {{"epoch": {e}, "update": 0.5, "loss": '
            '"{t}1", "num_updates": "{e}0"}}',
            '[2031-04-05 06:07:08,009][valid][INFO] - {{"epoch": {e}, "valid_loss": "{v}", '
            '"valid_num_updates": "{e}5"}}',
            '[2031-04-05 06:07:08,009][train][INFO] - {{"epoch": {e}, "train_loss": "{t}", '
            '"train_num_updates": "{e}5"}}',
        ],
        [
            "2031-04-05 06:07:08 | INFO | train_inner | epoch 00{e}:      5 / 10 loss={t}1, ppl=2.5, "
            "num_updates={e}0, lr=0.1",
            "2031-04-05 06:07:08 | INFO | valid | epoch 00{e} | valid on 'valid' subset | loss {v} | "
            "num_updates {e}5 | best_loss 0.1",
            "2031-04-05 06:07:08 | INFO | train | epoch 00{e} | loss {t} | ppl 2.5 | num_updates {e}5 | "
            "lr 0.1",
        ],
    ],
    ids=["JSON", "text"],
)
def test_fairseq(read, templates):
    log = read(by_epoch(*templates))
    assert column(log, "train_iter", "step") == [10, 20, 30]
    assert column(log, "train_epoch", "step") == column(log, "val_epoch", "step") == [15, 25, 35]
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)
    assert (format_of(log), log.problems) == ("fairseq", [])
