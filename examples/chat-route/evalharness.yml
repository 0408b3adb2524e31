target:
  kind: function
  function: app/api/chat/route.ts:POST
  api-key-env: OPENAI_API_KEY
