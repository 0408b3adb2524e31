# Each description starts with what promptfoo makes of that answer. The endpoint echoes the prompt.
providers:
  - {id: "openai:chat:m", label: model, config: {apiBaseUrl: ENDPOINT, apiKey: none}}
  - id: http
    label: path
    prompts: [plain]
    config: &service
      url: ENDPOINT/chat/completions
      method: POST
      headers: {Content-Type: application/json}
      body: {messages: [{role: user, content: "{{ prompt }}"}]}
      transformResponse: json.choices[0].message.content
  - id: http
    label: code
    prompts: [plain]
    config:
      <<: *service
      transformResponse: "(json, text) => ({output: JSON.parse(text).choices.at(0).message.content})"
  - id: http
    label: whole
    prompts: [plain]
    transform: output.choices[0].message.content
    config:
      url: ENDPOINT/chat/completions
      method: POST
      body: {messages: [{role: user, content: "{{ word }}"}]}
prompts:
  - {raw: "{{ word }}{{ unset }}", label: plain}
  - file://prompts.py:ask
  - file://prompt.cjs
defaultTest:
  assert: [{type: python, value: "output == 'right'"}]
tests:
  - {description: passes, vars: {word: right}}
  - {description: fails, vars: {word: wrong}}
