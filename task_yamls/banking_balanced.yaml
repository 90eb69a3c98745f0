description: Four of banking77's intents, each named by one word, in classes of equal size
citation: Casanueva et al. 2020
licence: CC BY 4.0

source: {hub: legacy-datasets/banking77}
splits: {pool: train, evaluation: test}
drop: label not in [1, 21, 52, 55]  # age limit, change pin, request refund, terminate account
label: {column: label, values: [1, 21, 52, 55], balanced: true}

minimal:
  input: "{{ text }}"
  options: [age, pin, refund, closure]

manual:
  origin: ours
  input: "A customer asks: {{ input }}"
  options:
    - "Intent: age"
    - "Intent: pin"
    - "Intent: refund"
    - "Intent: closure"

published:
  pool:
    examples: 432
    sha256: 8df7af7e939bcd12c47dda6f282d260ace359881c8f4666320a5fe7b0a1fb366
  evaluation:
    examples: 160
    sha256: 61f8a0206ef009eb37785e440c86ee5a71d93e215088349bc350731cd06bb0d3
