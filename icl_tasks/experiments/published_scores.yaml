# Published scores, in points. A report shows one beside a run that was made in the same way.
version: 1
source: >-
  Min et al. 2022, "MetaICL: Learning to Learn In Context" (arXiv:2110.15943), its main table and
  that by model size

# What every cell was run with, as a task records it. Any other setting must be at its default.
seeds: [100, 13, 21, 42, 87]
window: 1024
settings:
  icl_separator: space
  icl_overflow: tokens
  icl_score: mean
  icl_max_input_tokens: 254
  icl_calibration: none

# The Hub's names for each model.
models:
  GPT-2: [gpt2, openai-community/gpt2]
  GPT-2 Large: [gpt2-large, openai-community/gpt2-large]

# Datasets and suites.
datasets:
  All 26: [min2022_classification, min2022_multichoice]
  Four: [financial_phrasebank, poem_sentiment, climate_fever, medical_questions_pairs_min2022]
  Medical: [medical_questions_pairs_min2022]

# `mean` is over seeds and datasets, and `worst` is the mean of each dataset's worst seed.
# With k = 16 the labels are gold. With k = 0 there are no demonstrations.
cells:
  - {model: GPT-2, method: channel, k: 16, datasets: All 26, mean: 41.5, worst: 37.4}
  - {model: GPT-2, method: channel, k: 16, datasets: Four, mean: 40.9, worst: 35.9}
  - {model: GPT-2 Large, method: direct, k: 0, datasets: All 26, mean: 34.8}
  - {model: GPT-2 Large, method: direct, k: 0, datasets: Four, mean: 32.6}
  - {model: GPT-2 Large, method: direct, k: 0, datasets: Medical, mean: 38.3}
  - {model: GPT-2 Large, method: channel, k: 0, datasets: All 26, mean: 36.5}
  - {model: GPT-2 Large, method: channel, k: 0, datasets: Four, mean: 29.1}
  - {model: GPT-2 Large, method: channel, k: 0, datasets: Medical, mean: 32.6}
  - {model: GPT-2 Large, method: direct, k: 16, datasets: All 26, mean: 38.2, worst: 35.3}
  - {model: GPT-2 Large, method: direct, k: 16, datasets: Four, mean: 30.6, worst: 27.5}
  - {model: GPT-2 Large, method: direct, k: 16, datasets: Medical, mean: 35.8, worst: 34.1}
  - {model: GPT-2 Large, method: channel, k: 16, datasets: All 26, mean: 43.1, worst: 38.5}
  - {model: GPT-2 Large, method: channel, k: 16, datasets: Four, mean: 39.6, worst: 33.6}
  - {model: GPT-2 Large, method: channel, k: 16, datasets: Medical, mean: 44.1, worst: 36.8}
