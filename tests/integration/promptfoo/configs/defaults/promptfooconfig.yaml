providers: [echo]
prompts: ["{{greeting}} {{name}}"]
assertionTemplates:
  polite: {type: not-icontains, value: oi}
defaultTest:
  vars: {greeting: Hello}
  assert:
    - $ref: "#/assertionTemplates/polite"
tests:
  - vars: {name: Sam}
  - vars: {name: Sam, greeting: Oi}
  - vars: {name: Kim}
    threshold: 0.9
    options: {suffix: "!"}
    assert:
      - type: assert-set
        assert: [{type: contains, value: Kim!}, {type: starts-with, value: Hello}]
