"""Teach a tiny causal language model to count, with the Transformers Trainer.

python docs/examples/with_transformers.py
"""

import math

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from meters.integrations.transformers import MetersCallback
from meters.metrics import TopK

VOCAB = 50


def texts(count: int) -> list[dict[str, torch.Tensor]]:
    rows = (torch.randint(VOCAB, (count, 1)) + torch.arange(16)) % VOCAB
    return [{"input_ids": row, "labels": row} for row in rows]


if __name__ == "__main__":
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCAB, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    arguments = TrainingArguments(
        "runs/transformers",
        max_steps=60,
        learning_rate=0.01,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=20,
        report_to=[],
    )
    meters = MetersCallback(
        "runs/transformers/stats.jsonl", metrics=TopK(1), derived={"ppl": lambda r: math.exp(r["loss"])}
    )
    model = LlamaForCausalLM(config)
    Trainer(model, arguments, train_dataset=texts(1000), eval_dataset=texts(50), callbacks=[meters]).train()
