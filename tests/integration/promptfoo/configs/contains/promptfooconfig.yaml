providers: [echo]
prompts: ["{{text}}"]
defaultTest: {vars: {text: Red and green 42}}
tests:
  - assert: [{type: contains, value: 42}]
  - assert: [{type: contains, value: red}]
  - assert: [{type: icontains, value: RED}]
  - assert: [{type: icontains, value: blue}]
  - assert: [{type: contains-any, value: [blue, green]}]
  - assert: [{type: contains-any, value: [blue, red]}]
  - assert: [{type: contains-all, value: [Red, green]}]
  - assert: [{type: contains-all, value: [Red, blue]}]
  - assert: [{type: icontains-all, value: [RED, GREEN]}]
  - assert: [{type: icontains-any, value: [BLUE, PINK]}]
