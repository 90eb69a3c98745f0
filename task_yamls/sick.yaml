description: Entailment between picture and video captions
citation: Marelli et al. 2014
licence: CC BY-NC-SA 3.0

source: {hub: RobZamp/sick}
first_choice: {hub: RobZamp/sick, revision: refs/convert/parquet}
fallbacks:
  - reader: sick
    url: https://raw.githubusercontent.com/kkalouli/SICK-processing/b55cf253c6ae9f5b5c9b287184e34147a5d7fc67/SICK.txt
    sha256: 1539c2d059809b5bd40694e26d8121cc85b6b496f91c7b40f2fc83bbd7dcd957
splits: {pool: train, evaluation: validation}
label: {column: label, values: [2, 0, 1]}

minimal:
  input: "sentence 1: {{ sentence_A }} [SEP] sentence 2: {{ sentence_B }}"
  options: [contradiction, entailment, neutral]

manual:
  origin: paper
  input: |-
    {{ sentence_A | full_stop }}
    The question is: {{ sentence_B | full_stop }} True or False?
  options: &options ["The answer is: False", "The answer is: True", "The answer is: Not sure"]
  channel:
    input: |-
      The question is: {{ sentence_B | full_stop }} True or False?
      {{ sentence_A | full_stop }}
    options: *options

published:
  pool:
    examples: 4439
    sha256: a184d244a598da61d6080ef3866d26ef35428afdc29412e3222b39ef5b2e2d9a
  evaluation:
    examples: 495
    sha256: f527da58053326b0d0c2121fc40c450e784bb76ff9a12fa23d103c8c809c56da
