# Min et al. 2022: do demonstrations need correct labels?
version: 1
datasets: [min2022_classification, min2022_multichoice]
variants: [no_demos, gold_labels, random_labels]
methods: [direct, channel]
num_fewshot: [16]
as_published:
  any: {icl_max_length: 1024, icl_overflow: tokens}
  gpt2: {icl_separator: space}
