description: Topic of news articles
citation: Zhang, Zhao and LeCun 2015, from Antonio Gulli's corpus
licence: No formal licence; offered for non-commercial use

source: {hub: fancyzhx/ag_news}
splits: {pool: train, evaluation: test}
backslash_n_as_space: true
label: {column: label, values: [2, 3, 1, 0]}

minimal:
  input: "{{ text }}"
  options: [Business, Sci/Tech, Sports, World]

manual:
  origin: ours  # in Dai et al.'s words
  input: >-
    Classify the news articles into the categories of World, Sports, Business, and Technology.
    Article: {{ input }}
  options: ["Answer: Business", "Answer: Technology", "Answer: Sports", "Answer: World"]

dual:
  input: >-
    Classify the news articles into the categories of World, Sports, Business, and Technology.
    Article: {{ text }} Answer:
  options: [Business, Technology, Sports, World]
  seed: 3

published:
  pool:
    examples: 120000
  evaluation:
    examples: 7600
    sha256: 270db1c21ea8906229a277ac1e8bac41b787778541cb7b95c94c4cd3e1510681
