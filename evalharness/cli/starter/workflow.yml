name: evals
on:
  pull_request:
  merge_group:
  schedule: [{cron: "17 3 * * *"}]
  workflow_dispatch:
    inputs:
      lane:
        description: smoke or nightly (default is nightly on the default branch, smoke elsewhere)
      accept:
        description: Comma-separated cases to accept a new baseline for
      reason:
        description: Why their new behaviour is right
permissions: {}
concurrency:
  group: evals-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true
jobs:
  smoke:
    name: smoke
    if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - id: evals
        uses: "$USES"
        with:
          api-key: ${{ secrets.OPENAI_API_KEY }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.evals.outputs.report }}
        with:
          name: evals
          path: ${{ steps.evals.outputs.report }}
  nightly:
    name: nightly
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: write # the baselines, on the evalharness-memory branch
      issues: write # the tracking issue
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - id: evals
        uses: "$USES"
        with:
          api-key: ${{ secrets.OPENAI_API_KEY }}
          lane: ${{ inputs.lane }}
          accept: ${{ inputs.accept }}
          reason: ${{ inputs.reason }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.evals.outputs.report }}
        with:
          name: evals
          path: ${{ steps.evals.outputs.report }}
