description: The plural of a noun
citation: Todd et al. 2024
licence: MIT

source:
  reader: word_pairs
  url: https://raw.githubusercontent.com/ericwtodd/function_vectors/fb9eac7b6dc707ea1475a717379916007fe448d5/dataset_files/abstractive/singular-plural.json
  sha256: beac51d02481a63115f0f7879e0dfc8d70244aeaea4d0a8d5193a5b2dfc07b9b
  offline: ericwtodd/function_vectors/singular-plural.json
splits: {pool: all, evaluation: all}
free_answer: {column: output}

minimal:
  input: "{{ input }}"

manual:
  origin: ours
  input: "What is the plural of {{ input }}?"

published:
  pool:
    examples: 164
    sha256: 2cbfc48f06e4cffba09b18c48b5a28684cbc7e7c464dd94e863bf11e21b38224
  evaluation:
    examples: 41
    sha256: 44888e29d15f35a357cde95f8d2e7638f2eea3d760b48bc892920b8e268ff747
