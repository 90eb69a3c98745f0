description: Sentiment of film review snippets
citation: Pang and Lee 2005
licence: None stated

source: {hub: cornell-movie-review-data/rotten_tomatoes}
splits: {pool: train, evaluation: validation}
label: {column: label, values: [0, 1]}

minimal:
  input: "{{ text }}"
  options: [negative, positive]

manual:
  origin: ours  # in Dai et al.'s words
  input: "Review: {{ input }}"
  options: ["Sentiment: Negative", "Sentiment: Positive"]

dual:
  input: "Review: {{ text }} Sentiment:"
  options: [Negative, Positive]
  seed: 5

published:
  pool:
    examples: 8530
    sha256: 9bf87d12e0c3210aa10a25266426947ccc0ffdc616d3cf245390dd24c88f08a4
  evaluation:
    examples: 1066
    sha256: c5226b4c787fb05a8106a10cdee625871b3e03725fe89959c3ff3e723ca354eb
