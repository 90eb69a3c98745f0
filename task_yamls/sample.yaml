description: Sentiment of short invented reviews. Model-written and model-labelled; not a benchmark
citation: Written and labelled by a language model for icl-tasks
licence: MIT

source:
  files: {pool: sample/pool.tsv, evaluation: sample/evaluation.tsv}
splits: {pool: pool, evaluation: evaluation}
label: {column: label, values: [negative, positive]}
ood_corpus: sample/ood.txt

minimal:
  input: "{{ text }}"
  options: [negative, positive]

manual:
  origin: ours
  input: "Review: {{ input }}"
  options: ["The sentiment is: negative", "The sentiment is: positive"]

dual:
  input: "Review: {{ text }} Sentiment:"
  options: [Negative, Positive]
