description: Story questions on qualitative relations
citation: Tafjord, Clark, Gardner, Yih and Sabharwal 2019
licence: CC BY according to AI2; listed as unknown on the Hub

source: {hub: community-datasets/quarel, revision: 52be7f062d2c}
fallbacks:
  - {hub: community-datasets/quarel}
  - hub: community-datasets/quarel
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
backslash_n_as_space: true
choices:
  options: >-
    question.split('(A)')[1].split('(B)') | map('trim') | map('regex_replace', '( or|[.])$', '')
  answer: answer_index
  strip: false  # a few options end in a space, as in the paper

minimal:
  input: "{{ question.split('(A)')[0] }}"

manual:
  origin: ours  # the paper's template for its other question sets
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 1941
  evaluation:
    examples: 278
    sha256: 9e7e5869b9f4bdc921c0cbd037200a637a3b206910032efcc2aa6e063cac483b
