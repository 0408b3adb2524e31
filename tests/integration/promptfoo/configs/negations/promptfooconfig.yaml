providers: [echo]
prompts: ["{{text}}"]
defaultTest: {vars: {text: Order 12 is late}}
tests:
  - assert: [{type: not-contains, value: LATE}]
  - assert: [{type: not-icontains, value: LATE}]
  - assert: [{type: not-equals, value: Order}]
  - assert: [{type: not-equals, value: Order 12 is late}]
  - assert: [{type: not-regex, value: '(?<big>\d{3})'}]
  - assert: [{type: not-regex, value: '\d{2}'}]
  - assert: [{type: not-starts-with, value: late}, {type: not-is-refusal}]
  - assert: [{type: not-contains-any, value: [early, late]}]
