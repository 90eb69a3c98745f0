description: Science questions that combine two facts, without the facts
citation: Khot et al. 2020
licence: CC BY 4.0

source: {hub: allenai/qasc, revision: a34ba204eb9a33b919c10cc08f4f1c8dae5ec070}
fallbacks:
  - hub: allenai/qasc
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
backslash_n_as_space: true
choices:
  options: choices.text
  answer: choices.label.index(answerKey)

minimal:
  input: "{{ question }}"

manual:
  origin: ours  # the paper's template for its other question sets
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 8134
  evaluation:
    examples: 926
    sha256: 0a72ed13e8b4092f9939efb87093f1ab548685ca002890e1b8f1d565db53b92c
