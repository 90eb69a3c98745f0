# Does it hurt to sort demonstrations by their label?
version: 1
datasets: [sst2, trec]
variants: [no_demos, gold_labels, random_labels]
conditions:
  - {}
  - {icl_order: reversed, variants: [gold_labels, random_labels]}
  - {icl_order: by_label, variants: [gold_labels, random_labels]}
