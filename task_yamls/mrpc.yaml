description: Whether two news sentences are paraphrases
citation: Dolan and Brockett 2005; Wang et al. 2019 (GLUE)
licence: Microsoft Research's data licence

source: {hub: nyu-mll/glue, config: mrpc}
splits: {pool: train, evaluation: validation}
label: {column: label, values: [1, 0]}

minimal:
  input: "sentence 1: {{ sentence1 }} [SEP] sentence 2: {{ sentence2 }}"
  options: [equivalent, not_equivalent]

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
    examples: 3668
    sha256: 2e2231fcf1f1e687f08645aa45dfc993a1d31a386fe56c21837b9d96a19b2bdb
  evaluation:
    examples: 408
    sha256: 4a7364e614f1d2e6662060d4c75c9b9d392a6f5163a20eafc671c0546b9504a5
