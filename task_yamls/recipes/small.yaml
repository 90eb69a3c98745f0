# 1.3M parameters on 1.2M tokens, for a CPU.
family: llama  # rotary positions, since learnt ones stay untrained in so few steps
layers: 4
width: 128
feed_forward: 336
heads: 2
tokenizer: 4096  # trained on the corpus: GPT-2's would be nine tenths of the parameters

window: 1024
batch: 2  # windows
steps: 600
warmup: 0.1
learning_rate: 3e-3
betas: [0.9, 0.98]
epsilon: 1e-6
clip: 2.0
weight_decay: 0.1
dropout: 0

num_fewshot: 32
limit: 100
