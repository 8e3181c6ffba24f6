"""What the installed writers really write."""

import lightning
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.tensorboard import SummaryWriter

from meters import MetersWarning, TrainMeter, ValMeter, read_log, read_runs
from meters.sinks import TensorBoard
from tests.support import quiet


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch, index):
        self.log("train_loss", 100.0 - self.global_step, on_step=True, on_epoch=True)
        return self.weight * 0

    def validation_step(self, batch, index):
        self.log("val_acc", [0.25, 0.75, 0.5][self.current_epoch])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


class Evaluated(lightning.LightningModule):
    """Notes where each of its passes really was."""

    def __init__(self):
        super().__init__()
        self.layer, self.epochs_begun, self.passes = torch.nn.Linear(2, 1), 0, []

    def on_train_epoch_start(self):
        self.epochs_begun += 1

    def training_step(self, batch):
        self.log("train_loss", loss := self.layer(batch).square().mean())
        return loss

    def validation_step(self, batch):
        self.log("val_loss_epoch", 1.0)  # A name by which even a short log is known for Lightning's.

    def test_step(self, batch):
        self.log("test_loss", 1.0)

    def on_validation_end(self):
        self.passes.append([max(self.epochs_begun, 1), self.global_step])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("logger", [CSVLogger, TensorBoardLogger])
@pytest.mark.parametrize(
    ("calls", "settings"),
    [
        ("fit validate test", {}),
        ("validate fit validate", {}),
        ("fit validate fit validate", {}),
        ("fit validate", {"max_steps": 17}),
        ("fit validate", {"max_steps": 15, "val_check_interval": 5}),
        ("fit validate", {"log_every_n_steps": 50}),
        ("fit validate", {"log_every_n_steps": 50, "check_val_every_n_epoch": 2}),
        ("fit", {"max_steps": 21, "val_check_interval": 7, "check_val_every_n_epoch": None}),
        ("fit", {"max_steps": 11, "val_check_interval": 1}),
        ("fit", {"accumulate_grad_batches": 10, "log_every_n_steps": 50}),
    ],
    ids=str,
)
def test_lightnings_passes_lie_where_they_ran_in_the_fit_or_outside(tmp_path, logger, calls, settings):
    quiet = dict.fromkeys(("enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    usual = {"max_epochs": 3, "log_every_n_steps": 5, "num_sanity_val_steps": 0, "accelerator": "cpu"}
    trainer, module = lightning.Trainer(logger=logger(tmp_path), **quiet, **usual | settings), Evaluated()
    loader = torch.utils.data.DataLoader(torch.ones(10, 2))
    for call in calls.split():
        getattr(trainer, call)(module, *[loader] * (2 if call == "fit" else 1))
        trainer.fit_loop.max_epochs += call == "fit"
    log = read_log(tmp_path)
    assert log.to_pandas("val_epoch")[["epoch", "step"]].to_numpy().tolist() == module.passes
    if "test" in calls:
        assert log.to_pandas("test_epoch")[["epoch", "step"]].to_numpy().tolist() == [[3, 30]]


def test_lightnings_two_logs_are_one_run(tmp_path):
    loader = torch.utils.data.DataLoader(torch.zeros(4))
    lightning.Trainer(
        logger=[CSVLogger(tmp_path, version=0), TensorBoardLogger(tmp_path, version=0)],
        callbacks=[LearningRateMonitor("step")],
        max_epochs=3,
        log_every_n_steps=2,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Module(), loader, loader)
    [events] = tmp_path.rglob("events*")
    for path in (tmp_path, events, events.with_name("metrics.csv")):
        log = read_log(path)
        assert log.to_polars("train_iter").select("epoch", "step", "loss", "lr").rows() == [
            ((step + 3) // 4, step, 101 - step, 0.5) for step in range(2, 13, 2)
        ]
        assert log.to_polars("train_epoch")["loss"].to_list() == [98.5, 94.5, 90.5]
        summary = log.summary()
        assert (summary["format"], summary["restarts"], summary["best"][0]["epoch"]) == ("Lightning", 0, 2)
    assert len(read_runs(tmp_path)) == 1


def tiny_bert_and_data():
    config = transformers.BertConfig(
        vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4
    )
    data = [{"input_ids": [1, 2, index], "labels": index % 2} for index in range(8)]
    return transformers.BertForSequenceClassification(config), data


def test_an_early_stopped_state_is_finished_and_the_checkpoints_before_it_are_not(tmp_path):
    model, data = tiny_bert_and_data()
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=2,
        num_train_epochs=9,
        learning_rate=0.0,
        logging_steps=1,
        eval_strategy="epoch",
        save_strategy="epoch",
        metric_for_best_model="loss",
        load_best_model_at_end=True,
        report_to="none",
        use_cpu=True,
    )
    callbacks = [transformers.EarlyStoppingCallback(early_stopping_patience=2)]
    trainer = transformers.Trainer(
        model, arguments, train_dataset=data, eval_dataset=data, callbacks=callbacks
    )
    trainer.train()
    trainer.save_state()
    folders = ["checkpoint-4", "checkpoint-8", "checkpoint-12", "."]
    statuses = [read_log(tmp_path / name / "trainer_state.json").check(stale=1e-6).status for name in folders]
    assert statuses == ["stopped", "stopped", "finished", "finished"]


def test_transformers_state_stdout_and_events_agree(tmp_path, capsys):
    model, data = tiny_bert_and_data()
    arguments = transformers.TrainingArguments(
        tmp_path / "out",
        per_device_train_batch_size=2,
        num_train_epochs=2,
        logging_steps=1,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to="tensorboard",
        use_cpu=True,
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=data, eval_dataset={"a": data, "b_c": data[:4]}
    )
    trainer.train()
    (tmp_path / "stdout").write_text(capsys.readouterr().out)
    restarts = trainer.state.log_history
    for path in (tmp_path / "out", tmp_path / "stdout", *tmp_path.rglob("events*")):
        log = read_log(path)
        train, val = log.to_polars("train_iter"), log.to_polars("val_epoch")
        assert train["loss"].to_list() == pytest.approx(
            [row["loss"] for row in restarts if "loss" in row], rel=1e-3
        )
        assert train["epoch"].to_list() == [1] * 4 + [2] * 4
        assert val.select("name", "epoch").rows() == [("a", 1), ("b_c", 1), ("a", 2), ("b_c", 2)]
        assert (log.summary()["format"], log.check().status) == ("Transformers", "finished")


@pytest.fixture
def events(tmp_path):
    with SummaryWriter(tmp_path / "run") as writer:
        for step in range(1, 21):
            writer.add_scalar("Loss/train", 1 / step, step, new_style=step > 10)
            if step % 10 == 0:
                writer.add_scalar("Accuracy/val", step / 40, step // 5 + 1)
                writer.add_histogram("weights", torch.ones(3), step)
                writer.add_text("note", "7", step)
    [path] = (tmp_path / "run").iterdir()
    return path


def test_scalars_are_read_and_the_rest_is_skipped(events):
    log = read_log(events.parent)
    assert log.to_polars("train_iter")["loss"].to_list() == pytest.approx([1 / step for step in range(1, 21)])
    assert log.to_polars("val_epoch").select("step", "Accuracy").rows() == [(10, 0.25), (20, 0.5)]
    assert (log.counts, log.summary()["restarts"]) == ({"train_iter": 20, "val_epoch": 2}, 0)


def test_the_folders_of_add_scalars_and_add_hparams_are_one_run(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in (1, 2):
            writer.add_scalars("iou", {"train": 0.5, "val": 0.25}, step)
        writer.add_hparams({"lr": 0.1}, {"best": 1})
    assert read_log(tmp_path).counts == {"train_iter": 2, "val_epoch": 2}


def test_our_own_sinks_events_read_back(tmp_path):
    train = TrainMeter(log_period=2, sinks=[tmp_path / "log", sink := TensorBoard(tmp_path / "events")])
    val = ValMeter(train=train, name="clean")
    for epoch in range(2):
        for meter in (train, val):
            for index in meter.track(range(4), epoch):
                meter.update_stats(loss=float(index - epoch), mb_size=2)
            meter.log_epoch_stats()
    sink.close()
    ours, events = (read_log(tmp_path / name).to_polars() for name in ("log", "events"))
    columns = ["_type", "name", "epoch", "step", "loss"]
    assert events.select(columns).rows() == ours.select(columns).rows()


def test_a_torn_or_damaged_event_is_a_problem_and_the_rest_is_read(events, read):
    data = events.read_bytes()
    with pytest.warns(MetersWarning, match="cut off"):
        assert read(data[:-5]).counts == {"train_iter": 20, "val_epoch": 2}
    with pytest.warns(MetersWarning, match="checksum"):
        assert read(data.replace(b"Loss/train", b"Loss/trail", 1)).counts["train_iter"] == 19


@quiet
@settings(max_examples=100)
@given(st.floats(0.05, 1), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_event_file_gives_no_wrong_number(events, read, place, length, piece):
    data = bytearray(whole := events.read_bytes())
    data[int(place * len(data)) : int(place * len(data)) + length] = piece
    log = read(bytes(data))
    assert log.problems or whole.startswith(data)
    for record in log.records("train_iter") if log.counts else ():
        assert record.loss == pytest.approx(1 / record.step)
