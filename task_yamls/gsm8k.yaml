description: Grade-school word problems, with worked solutions
citation: Cobbe et al. 2021
licence: MIT

source: {hub: openai/gsm8k, config: main}
splits: {pool: train, evaluation: test}
worked: {column: answer}

minimal:
  input: "{{ question }}"

published:
  pool:
    examples: 7473
    sha256: 83c7d5781958a5720c067e7d0a26691d819f42fe17456ad0cadaf264b8f598dd
  evaluation:
    examples: 1319
    sha256: 91f463a7a3135046ade823827dc2d7d13dd53a093882f7fc8efc1cb7f86a6201
