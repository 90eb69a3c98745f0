# Fails a pull request whose model does worse than the results in icl-baseline/.
# Copy this file to .github/workflows/, and set the two variables. To make or renew the baseline,
# delete icl-baseline/, run the same study with --output_path icl-baseline, and commit that folder.
name: In-context learning

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  ICL_TASKS: ./icl-tasks # what pip should install: a folder, a wheel or a git URL
  MODEL: gpt2 # a Hub id, or a folder of the checkout

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install "$ICL_TASKS"
      - name: Run the study
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # only for a private or gated model
        run: icl-eval run quick --model_args "pretrained=$MODEL" --output_path runs
      - name: Check it against the baseline
        shell: bash # sets pipefail, so that a failed check fails the step
        run: icl-eval check runs --baseline icl-baseline | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Keep the results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: icl-results
          path: runs
