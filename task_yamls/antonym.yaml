description: The opposite of a word
citation: Todd et al. 2024, from Nguyen et al. 2017
licence: MIT; the terms of Nguyen et al. were not checked

source:
  reader: word_pairs
  url: https://raw.githubusercontent.com/ericwtodd/function_vectors/fb9eac7b6dc707ea1475a717379916007fe448d5/dataset_files/abstractive/antonym.json
  sha256: ba66e8e399944b557251b11a37b11f9ba7a50f0a57286f7021a8a7b26b469e8d
  offline: ericwtodd/function_vectors/antonym.json
splits: {pool: all, evaluation: all}
free_answer: {column: output}

minimal:
  input: "{{ input }}"

manual:
  origin: ours
  input: "What is the opposite of {{ input }}?"

published:
  pool:
    examples: 1918
    sha256: 8262193fd2836ccae3be8d6b5a6e27dbdf1e43643aee84097d1cbc4687bde08f
  evaluation:
    examples: 480
    sha256: aa870e6b429550a76bdab375ca1af0f3e9b55f2daf84692b28aad07b03c60c4f
