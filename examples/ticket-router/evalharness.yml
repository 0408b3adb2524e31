cases: [evals/]
target:
  kind: command
  command: [python3, -m, ticket_router]
  base-side:
    setup: [pip, install, --quiet, -e, .]
