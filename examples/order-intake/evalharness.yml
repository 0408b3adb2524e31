cases: [evals/]
target:
  kind: openai
  # A local llama.cpp server. OPENAI_BASE_URL and LLM_MODEL point the suite anywhere else.
  base-url: http://127.0.0.1:8080/v1
  model: SmolLM2-360M-Instruct
  params: {temperature: 0.7, max_tokens: 24}
