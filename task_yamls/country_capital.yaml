description: The capital of a country
citation: Todd et al. 2024
licence: MIT

source:
  reader: word_pairs
  url: https://raw.githubusercontent.com/ericwtodd/function_vectors/fb9eac7b6dc707ea1475a717379916007fe448d5/dataset_files/abstractive/country-capital.json
  sha256: 5748cbfb789c2d671f8a88bf8eaa8a800ead77299e34e1d0cafae11b0409782b
  offline: ericwtodd/function_vectors/country-capital.json
splits: {pool: all, evaluation: all}
free_answer: {column: output}

minimal:
  input: "{{ input }}"

manual:
  origin: ours
  input: "What is the capital of {{ input }}?"

published:
  pool:
    examples: 157
    sha256: 8083a51ceb5f0111f9d799d23e0c32ab69d68c745702bf0f35eb4fa4a00186a5
  evaluation:
    examples: 40
    sha256: f5df055a7ddb3f1d24e76a70bc4e8badf5056f9ad18dd61fe405cf2f396360a2
