providers: [echo]
prompts: [file://prompts/*.txt]
tests:
  - vars: {name: [Sam, Kim]}
    assert: [{type: contains, value: Sam}]
