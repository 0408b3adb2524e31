target:
  kind: function
  function: rag.py:Handbook.answer_question
  setup: [pip, install, -r, requirements.txt]
  api-key-env: OPENAI_API_KEY
