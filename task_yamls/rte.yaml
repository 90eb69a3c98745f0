description: Textual entailment
citation: Dagan et al. 2006 and the later RTE challenges; Wang et al. 2019 (GLUE)
licence: None stated

source: {hub: nyu-mll/glue, config: rte}
splits: {pool: train, evaluation: validation}
label: {column: label, values: [0, 1]}

minimal:
  input: "sentence 1: {{ sentence1 }} [SEP] sentence 2: {{ sentence2 }}"
  options: [entailment, not_entailment]

manual:
  origin: paper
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
    examples: 2490
    sha256: c5bbfeae0b9ee8616a583a8699d4580afad2aa67f6e0509fa81b5c8e73bd9589
  evaluation:
    examples: 277
    sha256: f3498712f047868320513d092898a0403c066012068a8628c67e8afba35686f1
