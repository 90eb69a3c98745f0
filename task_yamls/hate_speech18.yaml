description: Hate speech in posts from a white-supremacist forum (offensive text)
citation: de Gibert et al. 2018
licence: CC BY-SA 3.0 (Spain)

source: {hub: odegiber/hate_speech18}
first_choice: {hub: tasksource/hate_speech18}
fallbacks:
  - reader: hate_speech18
    url: https://github.com/Vicomtech/hate-speech-dataset/archive/b802137e8314c38a8d4faa965f9908d6c8e7a84d.zip
splits: {pool: train, evaluation: train}  # one split, cut 80/20
drop: label in [2, 3]  # idk/skip, relation
label: {column: label, values: [1, 0]}

minimal:
  input: "{{ text }}"
  options: [hate, noHate]

manual:
  origin: ours
  input: "Post: {{ input }}"
  options: ["Hate speech: yes", "Hate speech: no"]

published:
  pool:
    examples: 8562
    sha256: 4c441c596ea01ae97e88e4d13f641e37cde57b02fe55460bc21aed3cc7c75f2e
  evaluation:
    examples: 2141
    sha256: 7809c76e5afdc40e54480aeaac55f9bc6fc53381b9dc199c11edecd9412af82f
