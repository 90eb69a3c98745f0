# Min et al. 2022: must the labels be the task's own words?
version: 1
datasets: [ablation_classification, ablation_multichoice]
variants: [no_demos, gold_labels, random_labels, random_words]
methods: [direct, channel]
num_fewshot: [16]
as_published:
  any: {icl_max_length: 1024, icl_overflow: tokens}
  gpt2: {icl_separator: space}
