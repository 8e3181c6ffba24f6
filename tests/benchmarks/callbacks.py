"""A callback's cost for a step, beside the framework with no logger and with its own."""

import contextlib
import io
import logging
import warnings
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import lightning as L
import torch
import transformers
from lightning.pytorch.loggers import CSVLogger

from meters.integrations import lightning as for_lightning
from meters.integrations import transformers as for_transformers
from tests.benchmarks.rounds import alternate, duration, met

STEPS, PERIOD, ROUNDS = 500, 10, 15


class Module(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        loss = self.net(batch).mean()
        if self.logger is not None:
            self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


def with_lightning(side, folder):
    L.Trainer(
        max_epochs=1,
        callbacks=[for_lightning.MetersCallback(f"{folder}/log", log_period=PERIOD)] * (side == "meters"),
        logger=CSVLogger(folder) if side == "its own logger" else False,
        log_every_n_steps=PERIOD,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Module(), torch.utils.data.DataLoader([torch.ones(8, 4)] * STEPS, batch_size=None))


class Model(torch.nn.Linear):
    def forward(self, input_ids, attention_mask, labels):
        return {"loss": super().forward(input_ids.float()).mean()}


def with_transformers(side, folder):
    own = side == "its own logger"
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=1,
        optim="sgd",
        use_cpu=True,
        disable_tqdm=True,
        save_strategy="no",
        report_to=["tensorboard"] * own,
        logging_strategy="steps" if own else "no",
        logging_steps=PERIOD,
    )
    row = dict.fromkeys(("input_ids", "attention_mask", "labels"), torch.ones(4).long())
    callbacks = [for_transformers.MetersCallback(f"{folder}/log", log_period=PERIOD)] * (side == "meters")
    transformers.Trainer(Model(4, 1), arguments, train_dataset=[row] * STEPS, callbacks=callbacks).train()


def main():
    logging.disable(logging.WARNING)
    for name, run in (
        ("Lightning, beside CSVLogger", with_lightning),
        ("Transformers, beside TensorBoard", with_transformers),
    ):
        with (
            TemporaryDirectory() as folder,
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            seconds = alternate(
                {side: partial(run, side, folder) for side in ("meters", "no logger", "its own logger")},
                ROUNDS,
            )
        bare = seconds.pop("no logger")
        print(f"  {name}: a step with no logger takes {duration(median(bare) / STEPS)}")
        for side, times in seconds.items():
            added = sorted((own - base) / STEPS for own, base in zip(times, bare, strict=True))
            ratio = median(own / base for own, base in zip(times, bare, strict=True))
            verdict = f"  target under 100 µs: {met(median(added) < 1e-4)}" if side == "meters" else ""
            spread = f"({added[0] * 1e6:.0f} to {added[-1] * 1e6:.0f})"
            print(f"    {side:<16}{ratio:.2f}x, adds {median(added) * 1e6:.0f} µs {spread}{verdict}")
    logging.disable(logging.NOTSET)
