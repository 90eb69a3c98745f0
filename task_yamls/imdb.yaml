description: Sentiment of long film reviews
citation: Maas et al. 2011
licence: None stated

source: {hub: stanfordnlp/imdb, config: plain_text}
fallbacks:
  - hub: stanfordnlp/imdb
    revision: refs/convert/parquet
    data_files: plain_text/{split}/0000.parquet
splits: {pool: train, evaluation: test}
backslash_n_as_space: true
label: {column: label, values: [0, 1]}

minimal:
  input: >-
    {{ text | regex_replace('[\t\n]', '') }}
  options: [negative, positive]

manual:
  origin: ours  # in Dai et al.'s words
  input: "Review: {{ input }}"
  # The question goes with the label, where the cap on a long review cannot cut it off.
  options:
    - "Is the review positive or negative? Negative"
    - "Is the review positive or negative? Positive"

published:
  pool:
    examples: 25000
  evaluation:
    examples: 25000
