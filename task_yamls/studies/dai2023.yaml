# Dai et al. 2023: does in-context learning change a model as finetuning does?
version: 1
datasets: [sst2, sst5, mr, subj, agnews, cb]
variants: [dual_zsl, dual_icl, dual_ft]
num_fewshot: [32]
activations: true
