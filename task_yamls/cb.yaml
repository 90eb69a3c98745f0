description: Whether a speaker is committed to a clause
citation: de Marneffe, Simons and Tonhauser 2019; Wang et al. 2019 (SuperGLUE)
licence: None stated

source: {hub: aps/super_glue, config: cb}
splits: {pool: train, evaluation: validation}
label: {column: label, values: [1, 0, 2]}

minimal:
  input: "premise: {{ premise }} [SEP] hypothesis: {{ hypothesis }}"
  options: [contradiction, entailment, neutral]

manual:
  origin: ours  # in Dai et al.'s words
  input: "{{ premise }} Question: {{ hypothesis }}. True, False, or Neither?"
  options: ["Answer: False", "Answer: True", "Answer: Neither"]

dual:
  input: "{{ premise }} Question: {{ hypothesis }}. True, False, or Neither? Answer:"
  options: ["False", "True", Neither]
  seed: 3

published:
  pool:
    examples: 250
    sha256: cac1b0edbab5dc556930e5d2249f53a9d2228fd09bfc9301af39b7eba95e074c
  evaluation:
    examples: 56
    sha256: acd712a160e5b6ea331e5ef450870509a06e0d146d9b3338e8bcf25f9a4bee40
