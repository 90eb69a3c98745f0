version: 1
datasets: [sample]
variants: [gold_labels, random_labels]
heads: true
conditions: [{}, {model_args: {ablate: "induction:25"}}]
