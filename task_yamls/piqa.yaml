description: Which of two ways reaches an everyday goal
citation: Bisk et al. 2020
licence: Academic Free License 3.0

source: {hub: baber/piqa, revision: 142f6d7367fd9877f0fb3b5734ea6a545f54cdd1}
fallbacks:
  - {hub: ybisk/piqa, revision: refs/convert/parquet}
splits: {pool: train, evaluation: validation}
choices:
  options: "[sol1, sol2]"
  answer: label

minimal:
  input: "{{ goal }}"

manual:
  origin: ours
  input: "The goal is: {{ input }}"
  option: "The solution is: {{ option }}"

published:
  pool:
    examples: 16113
    sha256: 545894f48dc65e43e47af4ef5a39ebcedadf675143c645b7f0d63161ab65d648
  evaluation:
    examples: 1838
    sha256: c20a8d20ec21fb5a6d21a02dc6c752e95d31fc90c3a3a7810f7ac2c5a61c9ba3
