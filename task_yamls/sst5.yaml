description: Five grades of sentiment of sentences from film reviews
citation: Socher et al. 2013
licence: None stated

source: {hub: SetFit/sst5}
fallbacks:
  - hub: SetFit/sst5
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
label: {column: label, values: [1, 3, 4, 2, 0]}

minimal:
  input: "{{ text }}"
  options: [bad, good, great, neutral, terrible]

manual:
  origin: ours  # in Dai et al.'s words
  input: "Sentence: {{ input }}"
  options: ["Label: bad", "Label: good", "Label: great", "Label: neutral", "Label: terrible"]

dual:
  input: "Sentence: {{ text }} Label:"
  options: [bad, good, great, neutral, terrible]
  seed: 5

published:
  pool:
    examples: 8544
    sha256: 996291fef1459b317452d9c7e99161de90eab233c01b3041fd03a6209ebe9481
  evaluation:
    examples: 1101
    sha256: 5329f90998b515456e2d9332dee027ed5a061364bccc587b4cfdf56a9615d008
