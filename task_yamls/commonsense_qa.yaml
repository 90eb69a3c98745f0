description: Commonsense questions
citation: Talmor et al. 2019
licence: MIT

source: {hub: tau/commonsense_qa, revision: 94630fe30dad}
fallbacks:
  - {hub: tau/commonsense_qa}
  - hub: tau/commonsense_qa
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
choices:
  options: choices.text
  answer: choices.label.index(answerKey)

minimal:
  input: >-
    {{ question | regex_replace('[\t\n]', ' ') }}

manual:
  origin: paper
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 9741
    sha256: a9c191af96a28dc27fc68738896504208d5b9c60e6166ce8e0bf32cd195d4df1
  evaluation:
    examples: 1221
    sha256: 344ca76251a126570aa2b9ee2eb27f0dcc2844f691b88753e7cd2d2f9b9ee065
