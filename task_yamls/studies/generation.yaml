# Do labels have to be correct when the model writes its answer? It suits chat APIs.
version: 1
datasets: [sst2, trec, antonym]
variants: [no_demos, gold_labels, random_labels]
methods: [generate]
