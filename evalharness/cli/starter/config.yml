cases: [evals/]
target:
  kind: openai
  base-url: "$BASE_URL"
  model: "$MODEL"
lanes:
  smoke: {repeats: 3}    # pull requests
  nightly: {repeats: 5}  # against the stored baseline
