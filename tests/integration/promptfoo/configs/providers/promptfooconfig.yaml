# Each description starts with what promptfoo makes of that answer.
outputPath: results.json
evaluateOptions: {maxConcurrency: 2, cache: false}
providers:
  - {id: "file://app.py:reply", label: python, config: {tone: dry}}
  - {id: "file://app.mjs", label: node, config: {tone: dry}}
  - {id: "exec: python3 program.py", label: program, config: {tone: dry}}
prompts:
  - '[{"role": "system", "content": "Be brief."}, {"role": "user", "content": {{ say | dump }} }]'
tests:
  - description: passes as an object
    providers: [python, node]
    vars: {say: 'a "b"', form: object}
    assert:
      - {type: javascript, value: "output.said === context.vars.say"}
      - {type: python, value: "output['tone'] == 'dry'"}
      - {type: contains, value: '"tone":"dry"'}
  - description: fails as an object that is parsed again
    providers: [python, node]
    vars: {say: a, form: object}
    assert: [{type: javascript, value: "JSON.parse(output).said === 'a'"}]
  - description: passes as a text
    vars: {say: b, form: text}
    assert: [{type: python, value: "json.loads(output)['said'] == 'b' and 'dry' in output"}]
  - description: fails as a text that is not parsed
    vars: {say: c, form: text}
    assert: [{type: python, value: "output['said'] == 'c'"}]
