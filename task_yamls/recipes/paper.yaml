# Dai et al.'s 350M models. Lines marked "ours" are what the recipe that we follow leaves open.
family: gpt2  # ours
layers: 24
width: 1024
feed_forward: 4096
heads: 16
tokenizer: gpt2  # ours

window: 1024
batch: 512  # windows, so 512K tokens
steps: 500000
warmup: 0.04  # 20K steps. Then polynomial decay, of degree 1 (ours)
learning_rate: 3e-4
betas: [0.9, 0.98]
epsilon: 1e-6
clip: 2.0
weight_decay: 0  # ours
dropout: 0  # ours

num_fewshot: 32  # as in their other experiments
limit: 2000  # likewise
