description: The past tense of a verb
citation: Todd et al. 2024
licence: MIT

source:
  reader: word_pairs
  url: https://raw.githubusercontent.com/ericwtodd/function_vectors/fb9eac7b6dc707ea1475a717379916007fe448d5/dataset_files/abstractive/present-past.json
  sha256: bd6f7d484a967646aa5854740c70803568225f47a5630e1555c39e827ba9c78b
  offline: ericwtodd/function_vectors/present-past.json
splits: {pool: all, evaluation: all}
free_answer: {column: output}

minimal:
  input: "{{ input }}"

manual:
  origin: ours
  input: "What is the past tense of {{ input }}?"

published:
  pool:
    examples: 234
    sha256: d205100a7470b126becbb29b4393dc9bacbb02e2dab1dcb6fe974efbe05b7e30
  evaluation:
    examples: 59
    sha256: 91eaf4e1166c8189c0e606895a308f1de53be8352c4ba377ad7d093db583b213
