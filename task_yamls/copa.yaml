description: The more plausible cause or effect
citation: Roemmele, Bejan and Gordon 2011; Wang et al. 2019 (SuperGLUE)
licence: BSD 2-Clause

source: {hub: aps/super_glue, config: copa}
splits: {pool: train, evaluation: validation}
choices:
  options: "[choice1, choice2]"
  answer: label

minimal:
  input: "{{ 'Effect' if question == 'cause' else 'Cause' }}: {{ premise }}"
  option: "{{ question | capitalize }}: {{ option }}"

manual:
  origin: paper
  input: "{{ input.split(': ', 1)[1][:-1] }} {{ 'because' if question == 'cause' else 'so' }}"
  option: "{{ option.split(': ', 1)[1] | lower_first }}"
  channel:
    option: "{{ option.split(': ', 1)[1][:-1] }} {{ 'so' if question == 'cause' else 'because' }}"
    input: "{{ input.split(': ', 1)[1] | lower_first }}"

published:
  pool:
    examples: 400
    sha256: b43407a1c895b0f5b5cd9e33b7b81da4368ca00b722c61dcb287a6833d162937
  evaluation:
    examples: 100
    sha256: aa0a27b8056a98a820dff23ea779450848540d49aaa05915e52a16366a81c37b
