description: Stance of tweets on feminism
citation: Mohammad et al. 2016; Barbieri et al. 2020 (TweetEval)
licence: The terms of its SemEval task and of Twitter

source: {hub: cardiffnlp/tweet_eval, config: stance_feminist}
fallbacks:
  - reader: tweet_eval
    url: https://raw.githubusercontent.com/cardiffnlp/tweeteval/4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66/datasets/stance/feminist/
splits: {pool: train, evaluation: validation}
label: {column: label, values: [1, 2, 0]}

minimal:
  input: "{{ text }}"
  options: [against, favor, none]

manual:
  origin: ours
  input: "Tweet: {{ input }}"
  options:
    - "Stance on feminism: against"
    - "Stance on feminism: favor"
    - "Stance on feminism: none"

published:
  pool:
    examples: 597
    sha256: 5bbfeea4195ca50e4491506ce56bf7dc4dd4406ee5efccdcf69cc754d4630d9d
  evaluation:
    examples: 67
    sha256: b943194199cbbaf7d66136f341db8eda297a21e13adc7234b74d2ae50fd10b94
