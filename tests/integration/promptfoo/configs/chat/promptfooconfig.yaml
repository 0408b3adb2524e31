providers: [echo]
prompts:
  - {id: "file://chat.json", label: tutor}
tests:
  - {vars: {topic: 'the "why" of tides'}, assert: [{type: contains, value: Explain the}]}
  - {vars: {topic: tides}, assert: [{type: contains, value: moons}]}
