description: Stance of tweets on atheism
citation: Mohammad et al. 2016; Barbieri et al. 2020 (TweetEval)
licence: The terms of its SemEval task and of Twitter

source: {hub: cardiffnlp/tweet_eval, config: stance_atheism}
fallbacks:
  - reader: tweet_eval
    url: https://raw.githubusercontent.com/cardiffnlp/tweeteval/4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66/datasets/stance/atheism/
splits: {pool: train, evaluation: validation}
label: {column: label, values: [1, 2, 0]}

minimal:
  input: "{{ text }}"
  options: [against, favor, none]

manual:
  origin: ours
  input: "Tweet: {{ input }}"
  options: ["Stance on atheism: against", "Stance on atheism: favor", "Stance on atheism: none"]

published:
  pool:
    examples: 461
    sha256: 77eab58e98d0d8b899bf1b3b8f71a45e779ac5528d017288408dc17d2d283b99
  evaluation:
    examples: 52
    sha256: 1beb33b8418d4e7d6ccd14da003137774b7b013a0d8611b4c9c9d7b7e2e72337
