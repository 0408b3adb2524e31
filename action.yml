name: evalharness
description: Runs your golden LLM cases on each pull request, and fails only on a confirmed regression.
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
  score:
    description: The mean score from 0 to 1, or empty if nothing was measured.
  regressions:
    description: The number of cases with a confirmed regression.
  quarantined:
    description: The number of quarantined cases.
  report:
    description: The directory with the reports and this run's ledger, relative to the workspace.
runs:
  using: docker
  image: Dockerfile
