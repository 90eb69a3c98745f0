description: Hate speech in tweets (offensive text)
citation: Basile et al. 2019; Barbieri et al. 2020 (TweetEval)
licence: The terms of its SemEval task and of Twitter

source: {hub: cardiffnlp/tweet_eval, config: hate}
fallbacks:
  - reader: tweet_eval
    url: https://raw.githubusercontent.com/cardiffnlp/tweeteval/4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66/datasets/hate/
splits: {pool: train, evaluation: validation}
drop: not text
label: {column: label, values: [1, 0]}

minimal:
  input: "{{ text }}"
  options: [hate, non-hate]

manual:
  origin: paper
  input: "Tweet: {{ input }}"
  options: ["Sentiment: against", "Sentiment: favor"]

published:
  pool:
    examples: 8993
    sha256: 0a639c4fb1d0ba0cbdb7088a735bda1904d578182536c49a25b43a8e9619c594
  evaluation:
    examples: 999
    sha256: 1015cda3a9139512a861ff140772e1efdbc90a0b0aaff2436348c0d06169b101
