# Pan et al. 2023: does a model recognise a task (random labels) or learn it (abstract labels)?
version: 1
datasets: [sst2, financial_phrasebank, trec]
variants: [no_demos, gold_labels, random_labels, abstract_labels]
num_fewshot: [8, 16, 32]
