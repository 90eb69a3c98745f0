"""Finetunes a model for a few steps, so that the tutorial has checkpoints to draw.

It trains on the reviews of the bundled dataset `sample`, none of which is in reviews.csv.
"""

import sys
from importlib.resources import files

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

STEPS, SAVE_EVERY, ROWS_IN_A_STEP = 16, 8, 8

name = sys.argv[1]
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
reviews = pd.read_csv(files("task_yamls") / "sample/pool.tsv", sep="\t")

for step in range(STEPS + 1):
    if step > 0:
        rows = reviews.sample(ROWS_IN_A_STEP, random_state=step)
        prompt = "\n\n\n".join(rows.text + "\n" + rows.label)
        tokens = tokenizer(prompt, return_tensors="pt").input_ids
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    if step % SAVE_EVERY == 0:
        model.save_pretrained(f"finetuned/checkpoint-{step}")
        tokenizer.save_pretrained(f"finetuned/checkpoint-{step}")
