providers: [echo]
prompts: ["Dear {{name}}"]
tests:
  - {description: greets by name, vars: {name: Sam}, assert: [{type: equals, value: "Dear {{name}}"}, {type: starts-with, value: Dear}]}
  - {vars: {name: Sam}, assert: [{type: regex, value: '^\d+$'}]}
  - {vars: {name: Sam}, assert: [{type: levenshtein, value: Dear Tom, threshold: 2}, {type: word-count, value: 2}]}
  - {vars: {name: Sam}, assert: [{type: levenshtein, value: Dear Tom, threshold: 1}]}
