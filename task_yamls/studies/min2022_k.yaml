# Min et al. 2022: does the gap between gold and random labels change with k?
version: 1
datasets: [ablation_classification, ablation_multichoice]
variants: [no_demos, gold_labels, random_labels]
methods: [direct, channel]
num_fewshot: [4, 8, 16, 32]
as_published:
  any: {icl_max_length: 1024, icl_overflow: tokens}
  gpt2: {icl_separator: space}
