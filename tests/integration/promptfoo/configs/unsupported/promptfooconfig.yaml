providers:
  - id: openai:chat:gpt-4o-mini
    config: {temperature: 0.2, apiKey: not-a-real-key}
  - anthropic:messages:claude-sonnet-4-5
prompts: ["{{name}}", "file://make.js"]
extensions: ["file://hooks.js"]
tests:
  - vars: {name: Sam}
    assert: [{type: contains, value: Sam}, {type: ruby, value: output.length < 9}]
  - vars: {name: Sam}
    assert: [{type: moderation}]
  - vars: {name: Sam}
    options: {transformVars: "({name: 1})"}
    assert: [{type: equals, value: SAM}]
  - vars: {name: Sam}
    assert: [{type: equals, value: "{{nmae}}"}]
