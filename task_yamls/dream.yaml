description: Questions on dialogues
citation: Sun et al. 2019
licence: Non-commercial research only

source: {hub: dataset-org/dream, config: plain_text}
first_choice: {hub: dataset-org/dream, revision: refs/convert/parquet}
fallbacks:
  - reader: dream
    url: https://raw.githubusercontent.com/nlpdata/dream/bb64644c209cb6497bb9e13244fbf220c900a740/data/
splits: {pool: train, evaluation: validation}
choices:
  options: choice
  answer: choice.index(answer)

minimal:
  input: "{{ question }} [SEP] {{ dialogue | join(' ') }} [SEP]"

manual:
  origin: ours
  # The question comes first, where the cap on a long dialogue cannot cut it off.
  input: |-
    The question is: {{ question }}
    The dialogue is: {{ dialogue | join(' ') }}
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 6116
    sha256: 02c1ad3390f8196b4f629ac9ae4d2c7c3d4a01a42ce607a6f0faeddfeb1ba2a0
  evaluation:
    examples: 2040
    sha256: 52e1473d7d7bea2d69ea088adc90c98e061eaa6067bea2e2d9019aabd05b5b06
