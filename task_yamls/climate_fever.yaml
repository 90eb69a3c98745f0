description: Verdicts on claims about the climate, without their evidence
citation: Diggelmann et al. 2020
licence: None stated

source: {hub: tdiggelm/climate_fever}
fallbacks:
  - reader: climate_fever
    url: https://raw.githubusercontent.com/tdiggelm/climate-fever-dataset/336f0a46c98920a6f40926385ce71ba877a7b863/dataset/climate-fever.jsonl
splits: {pool: test, evaluation: test}  # one split, cut 80/20
label: {column: claim_label, values: [3, 2, 1, 0]}

minimal:
  input: "{{ claim }}"
  options: [Disputed, Not enough info, Refutes, Supports]

manual:
  origin: ours
  input: "Claim: {{ input }}"
  options:
    - "The claim is: disputed"
    - "The claim is: unproven"
    - "The claim is: false"
    - "The claim is: true"

published:
  pool:
    examples: 1228
    sha256: fefef8c38de2bb8e373e76a51309b3d0d5ba33e09c38da51869407b01cd196cd
  evaluation:
    examples: 307
    sha256: 9a40a7954f8f3b097989298fbb7075a6b5ca050acf0c9f0560124c1e443b39f9
