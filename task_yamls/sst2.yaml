description: Sentiment of sentences from film reviews
citation: Socher et al. 2013; Wang et al. 2019 (GLUE)
licence: None stated

source: {hub: nyu-mll/glue, config: sst2}
splits: {pool: train, evaluation: validation}
label: {column: label, values: [0, 1]}

minimal:
  input: "sentence: {{ sentence }}"
  options: [negative, positive]

manual:
  origin: ours  # in Dai et al.'s words
  input: "Sentence: {{ sentence }}"
  options: ["Label: Negative", "Label: Positive"]

dual:
  input: "Sentence: {{ sentence }} Label:"
  options: [Negative, Positive]
  seed: 2

published:
  pool:
    examples: 67349
    sha256: 54a9666bf18bb5f71718ba111616006c41a4a4d83c2c286c2678c07495e3989d
  evaluation:
    examples: 872
    sha256: be44729a4d644ab396a9ebe37771845b516f2d286e1dc0a3a35c69066806653a
