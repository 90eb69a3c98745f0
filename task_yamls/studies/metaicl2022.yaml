# Min et al. 2022 (MetaICL): four datasets on which the scores of GPT-2 Large are published.
# Add --as-published for the protocol of those scores.
version: 1
datasets: [financial_phrasebank, poem_sentiment, climate_fever, medical_questions_pairs_min2022]
variants: [no_demos, gold_labels]
methods: [direct, channel]
num_fewshot: [16]
as_published:
  any: {icl_max_length: 1024, icl_overflow: tokens}
  gpt2: {icl_separator: space}
