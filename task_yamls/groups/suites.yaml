# Sets of datasets to average over. Each gives one group per variant and method.

# Min et al.'s.
min2022_classification:
  - financial_phrasebank
  - poem_sentiment
  - wnli
  - climate_fever
  - rte
  - cb
  - sick
  - medical_questions_pairs_min2022
  - mrpc
  - hate_speech18
  - ethos_national_origin
  - ethos_race
  - ethos_religion
  - tweet_hate
  - tweet_atheism
  - tweet_feminist

min2022_multichoice:
  - quarel
  - openbookqa
  - qasc
  - commonsense_qa
  - arc_challenge
  - codah
  - copa
  - dream
  - quartz_with_knowledge
  - quartz_no_knowledge

ablation_classification: [poem_sentiment, rte, sick, mrpc, tweet_hate]

ablation_multichoice: [openbookqa, commonsense_qa, arc_challenge, copa]

# Todd et al.'s free answers.
word_tasks: [antonym, country_capital, present_past, singular_plural]
