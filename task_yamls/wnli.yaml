description: Winograd schemas as entailment
citation: Levesque et al. 2012; Wang et al. 2019 (GLUE)
licence: CC BY 4.0

source: {hub: nyu-mll/glue, config: wnli}
splits: {pool: train, evaluation: validation}
label: {column: label, values: [1, 0]}

minimal:
  input: "sentence 1: {{ sentence1 }} [SEP] sentence 2: {{ sentence2 }}"
  options: [entailment, not_entailment]

manual:
  origin: ours  # the paper's template for rte
  input: |-
    {{ sentence1 | full_stop }}
    The question is: {{ sentence2 | full_stop }} True or False?
  options: &options ["The answer is: True", "The answer is: False"]
  channel:
    input: |-
      The question is: {{ sentence2 | full_stop }} True or False?
      {{ sentence1 | full_stop }}
    options: *options

published:
  pool:
    examples: 635
    sha256: ae5c3612bddd3491d2540136936b378305e7d11e7d5c0d6f46b1a1f64bbbb7a1
  evaluation:
    examples: 71
    sha256: 62e307a43a1e76adad354e5a5dd275cc77a516f6edc56c9cd43d4dc13b4c6251
