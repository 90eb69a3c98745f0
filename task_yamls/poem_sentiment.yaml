description: Sentiment of lines of verse
citation: Sheng and Uthus 2020
licence: CC BY 4.0

source: {hub: google-research-datasets/poem_sentiment}
fallbacks:
  - reader: poem_sentiment
    url: https://raw.githubusercontent.com/google-research-datasets/poem-sentiment/612e9a1f86799126c68f0c5d9c3f1fc28f88068f/data/
splits: {pool: train, evaluation: validation}
drop: label == 3  # mixed
label: {column: label, values: [0, 2, 1]}

minimal:
  input: "{{ verse_text }}"
  options: [negative, no_impact, positive]

manual:
  origin: paper
  input: "{{ input }}"
  options:
    - "The sentiment is: negative"
    - "The sentiment is: no_impact"
    - "The sentiment is: positive"

published:
  pool:
    examples: 843
    sha256: 810977c5a11f768e3eb9654fbb58f6090fcf7dc8781a37381520a25fc1b043a0
  evaluation:
    examples: 105
    sha256: 5fd32a3405ca22cf7501ac3461f72dabc9d75f0ff578227fad6181ae65fc783b
