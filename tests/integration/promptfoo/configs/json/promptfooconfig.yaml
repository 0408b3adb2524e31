providers: [echo]
prompts: ["{{text}}"]
tests:
  - {vars: {text: '{"n": 1}'}, assert: [{type: is-json}, {type: equals, value: {n: 1}}]}
  - {vars: {text: plain words}, assert: [{type: is-json}]}
  - {vars: {text: '{"n": 1}'}, assert: [{type: is-json, value: "file://schema.json"}]}
  - {vars: {text: '{"n": "1"}'}, assert: [{type: is-json, value: {properties: {n: {type: number}}}}]}
  - {vars: {text: "```json\n{\"n\": 1}\n```"}, assert: [{type: contains-json, value: {required: [n]}}]}
  - {vars: {text: "<a><b></a>"}, assert: [{type: is-xml}]}
