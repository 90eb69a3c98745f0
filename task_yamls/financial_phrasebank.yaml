description: Sentiment of financial news
citation: Malo et al. 2014
licence: CC BY-NC-SA 3.0

source:
  hub: takala/financial_phrasebank
  config: sentences_allagree
  revision: 0dd3028d70cbd18ded8887e65e83343b03a50482
fallbacks:
  - reader: financial_phrasebank
    url: https://huggingface.co/datasets/takala/financial_phrasebank/resolve/main/data/FinancialPhraseBank-v1.0.zip
    sha256: 0e1a06c4900fdae46091d031068601e3773ba067c7cecb5b0da1dcba5ce989a6
  - reader: financial_phrasebank
    url: https://raw.githubusercontent.com/neoyipeng2018/FinancialPhraseBank-v1.0/0812b5e791e17aba43d098f4832d9330391a09df/FinancialPhraseBank-v1.0.zip
    sha256: 0e1a06c4900fdae46091d031068601e3773ba067c7cecb5b0da1dcba5ce989a6
splits: {pool: train, evaluation: train}  # one split, cut 80/20
label: {column: label, values: [0, 1, 2]}

minimal:
  input: "{{ sentence }}"
  options: [negative, neutral, positive]

manual:
  origin: paper
  input: "{{ input }}"
  options:
    - "The sentiment is: negative"
    - "The sentiment is: neutral"
    - "The sentiment is: positive"

published:
  pool:
    examples: 1811
    sha256: d4c227b3d7fbcefa124c1e3c3088bcec07acf78743d216de10af5a152acf6a18
  evaluation:
    examples: 453
    sha256: 3ff2b89196eb52f6981f3b0904723daf4a65a878ab5d1198dc01221b7fd163b9
