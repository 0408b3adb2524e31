cases: [evals/]
target:
  model: scripted-demo
