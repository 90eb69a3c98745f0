version: 1
datasets: [sample]
variants: [no_demos, gold_labels, random_labels, abstract_labels]
methods: [direct, channel]
num_fewshot: [4]
limit: 6
metadata: {icl_seeds: [1, 2]}
as_published:
  any: {icl_overflow: tokens}
  gpt2: {icl_separator: space}
activations: false
