name: evalharness (composite)
description: The evalharness action on the runner itself, for an application whose dependencies the job installs.
branding:
  icon: check-circle
  color: green
inputs:
  api-key:
    description: The provider's key. It is sent only to the host that base's config, or `base-url`, names.
  base-url:
    description: The endpoint. Overrides the config.
  model:
    description: The model. Overrides the config.
  cases:
    description: Case files, directories or globs, separated by commas or line breaks. Overrides the config.
  config:
    description: The config file. By default, the nearest evalharness.yml.
  lane:
    description: smoke or nightly. By default, it depends on the event.
  repeats:
    description: Attempts per case. Overrides the lane's setting.
  concurrency:
    description: The maximum number of concurrent calls. By default it adapts automatically, up to 64.
  timeout:
    description: The total time limit per call, in seconds. By default, 300.
  working-directory:
    description: The suite's directory, if it is not the repository's root.
  name:
    description: Distinguishes this suite's comment and baselines from those of another suite with the same config.
  github-token:
    description: For the comment, the tracking issue, the base commit and the baselines.
    default: ${{ github.token }}
  comment:
    description: Set to false to write no comment and no tracking issue.
  fail-on:
    description: More results that fail the step, out of suspect, inconclusive and drift.
  accept:
    description: In a manual dispatch, the cases to store a new baseline for, separated by commas.
  reason:
    description: Why the accepted behaviour is correct.
  shard:
    description: The shard of the cases to run, such as 2/8.
  merge:
    description: A directory with the shards' reports, to merge into one verdict and one comment.
outputs:
  verdict:
    description: pass, regression, drift or inconclusive.
    value: ${{ steps.evalharness.outputs.verdict }}
  score:
    description: The mean score from 0 to 1, or empty if nothing was measured.
    value: ${{ steps.evalharness.outputs.score }}
  regressions:
    description: The number of cases with a confirmed regression.
    value: ${{ steps.evalharness.outputs.regressions }}
  quarantined:
    description: The number of quarantined cases.
    value: ${{ steps.evalharness.outputs.quarantined }}
  report:
    description: The directory with the reports and this run's ledger, relative to the workspace.
    value: ${{ steps.evalharness.outputs.report }}
runs:
  using: composite
  steps:
    # A separate step, so that pip never sees the key or the token.
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/install"
    - id: evalharness
      shell: bash
      run: '"$EVALHARNESS_PYTHON" -I "$GITHUB_ACTION_PATH/main.py" "$EVALHARNESS_PACKAGES"'
      env:
        EVALHARNESS_PYTHON: ${{ steps.install.outputs.python }}
        EVALHARNESS_PACKAGES: ${{ steps.install.outputs.packages }}
        INPUT_API_KEY: ${{ inputs.api-key }}
        INPUT_BASE_URL: ${{ inputs.base-url }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_CASES: ${{ inputs.cases }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_LANE: ${{ inputs.lane }}
        INPUT_REPEATS: ${{ inputs.repeats }}
        INPUT_CONCURRENCY: ${{ inputs.concurrency }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_ACCEPT: ${{ inputs.accept }}
        INPUT_REASON: ${{ inputs.reason }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE: ${{ inputs.merge }}
