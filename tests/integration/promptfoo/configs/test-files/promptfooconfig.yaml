providers: [echo]
prompts: ["{{text}}"]
tests: [file://tests/a.yaml, file://tests/b.jsonl]
scenarios:
  - config: [{vars: {text: yes}}, {vars: {text: no}}]
    tests: [{assert: [{type: equals, value: "yes"}]}]
