# Min et al. 2022: does the share of correct labels matter?
version: 1
datasets: [ablation_classification, ablation_multichoice]
variants: [no_demos, gold_labels, correct75, correct50, correct25, correct0]
methods: [direct, channel]
num_fewshot: [16]
as_published:
  any: {icl_max_length: 1024, icl_overflow: tokens}
  gpt2: {icl_separator: space}
