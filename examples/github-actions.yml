# Measures a model's in-context learning profile, and checks it against the previous release. A
# release that passes is added to the branch icl-results, and the leaderboard of all releases is
# published on GitHub Pages. A pull request is only checked.
#
# 1. Copy this file to .github/workflows/, and set the variables under `env`.
# 2. In Settings > Pages, choose GitHub Actions as the source.
# 3. In Settings > Environments > github-pages, allow the tags of your releases, such as v*.
name: In-context learning

on:
  pull_request:
  release:
    types: [published]
  workflow_dispatch:
    inputs:
      accept:
        description: Keep and publish these results even if they fail the check
        type: boolean
        default: false

permissions:
  contents: read

concurrency: # releases take turns, so that each sees the one before it
  group: icl-${{ github.event.pull_request.number || 'releases' }}

env:
  ICL_TASKS: ./icl-tasks # what pip should install: a folder, a wheel or a git URL
  MODEL: gpt2 # a Hub id, or a folder of the checkout
  NAME: my-model # the same for every release
  STUDY: profile # a preset
  BRANCH: icl-results
  KEEP: ${{ github.event_name == 'release' || inputs.accept == true }}

defaults:
  run:
    shell: bash # sets pipefail, so that a failed check fails its step

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # to push to BRANCH
    outputs:
      kept: ${{ env.KEEP }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install "$ICL_TASKS"
      - name: Fetch the earlier releases
        run: |
          found=$(git ls-remote origin "refs/heads/$BRANCH")
          if [[ -n "$found" ]]; then
            git fetch origin "refs/heads/$BRANCH"
            git worktree add --detach icl-kept FETCH_HEAD
          else
            git worktree add --detach icl-kept
            git -C icl-kept switch --orphan "$BRANCH"
          fi
      - name: Run the study
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # only for a private or gated model
        run: icl-eval run "$STUDY" --model_args "pretrained=$MODEL" --name "$NAME" --output_path icl-runs
      - name: Show the profile
        if: env.STUDY == 'profile'
        run: |
          icl-eval report icl-runs --output_path icl-card
          cat icl-card/profile.md >> "$GITHUB_STEP_SUMMARY"
      - name: Check it against the previous release
        continue-on-error: ${{ inputs.accept == true }}
        run: |
          if [[ -d icl-kept/releases ]]; then
            icl-eval check icl-runs --baseline icl-kept/releases --name "$NAME"
          else
            echo "Nothing was checked: there is no earlier release."
          fi | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Keep the results, and write the report
        if: env.KEEP == 'true'
        run: |
          mkdir -p "icl-kept/releases/$GITHUB_REF_NAME"
          cp -R icl-runs/* "icl-kept/releases/$GITHUB_REF_NAME"
          icl-eval report icl-kept/releases --output_path icl-site
          cd icl-kept
          git add releases
          git -c user.name="github-actions[bot]" \
            -c user.email="github-actions[bot]@users.noreply.github.com" \
            commit --message "Add the results of $GITHUB_REF_NAME"
          git push origin "HEAD:refs/heads/$BRANCH"
      - if: env.KEEP == 'true'
        uses: actions/upload-pages-artifact@v5
        with:
          path: icl-site
      - name: Attach the results to this run, also if they failed
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: icl-results
          path: icl-runs

  publish:
    needs: check
    if: needs.check.outputs.kept == 'true'
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
