# Each description starts with what promptfoo makes of that answer.
providers: ["file://echo.py"]
prompts: ["{{answer}}"]
defaultTest: {vars: {wanted: "yes"}}
tests:
  - description: passes an expression
    vars: {answer: 'abc'}
    <<: &an_expression
      assert: [{"type": "javascript", "value": "output.length < 4"}]
  - {description: fails an expression, vars: {answer: 'abcd'}, <<: *an_expression}
  - description: passes a score
    vars: {answer: '0.1'}
    <<: &a_score
      assert: [{"type": "javascript", "value": "Number(output)"}]
  - {description: passes a score, vars: {answer: '7'}, <<: *a_score}
  - {description: fails a score, vars: {answer: '0'}, <<: *a_score}
  - {description: fails a score, vars: {answer: '-1'}, <<: *a_score}
  - description: passes a score and a threshold
    vars: {answer: '0.5'}
    <<: &a_score_and_a_threshold
      assert: [{"type": "javascript", "value": "Number(output)", "threshold": 0.5}]
  - {description: fails a score and a threshold, vars: {answer: '0.4'}, <<: *a_score_and_a_threshold}
  - description: passes declarations on one line
    vars: {answer: 'a;b'}
    <<: &declarations_on_one_line
      assert: [{"type": "javascript", "value": "const s = ';'; output.includes(s);"}]
  - {description: fails declarations on one line, vars: {answer: 'ab'}, <<: *declarations_on_one_line}
  - description: passes a body that is not strict
    vars: {answer: '{"n": 1}'}
    <<: &a_body_that_is_not_strict
      assert: [{"type": "javascript", "value": "parsed = JSON.parse(output);\nreturn parsed.n === 1;\n"}]
  - {description: fails a body that is not strict, vars: {answer: '{"n": 2}'}, <<: *a_body_that_is_not_strict}
  - {description: fails a body that is not strict, vars: {answer: 'prose'}, <<: *a_body_that_is_not_strict}
  - description: fails a body with no return
    vars: {answer: 'a'}
    <<: &a_body_with_no_return
      assert: [{"type": "javascript", "value": "const n = 1;\nn === 1;\n"}]
  - description: passes a result
    vars: {answer: 'a'}
    <<: &a_result
      assert: [{"type": "javascript", "value": "({pass: output === 'a', score: 0, reason: 'why', namedScores: {x: 1}})", "threshold": 0.5}]
  - {description: fails a result, vars: {answer: 'b'}, <<: *a_result}
  - description: fails a result with no reason
    vars: {answer: 'a'}
    <<: &a_result_with_no_reason
      assert: [{"type": "javascript", "value": "({pass: true, score: 1})"}]
  - description: fails a truthy text
    vars: {answer: 'true'}
    <<: &a_truthy_text
      assert: [{"type": "javascript", "value": "output"}]
  - description: passes a promise
    vars: {answer: 'a'}
    <<: &a_promise
      assert: [{"type": "javascript", "value": "Promise.resolve(output === 'a')"}]
  - {description: fails a promise, vars: {answer: 'b'}, <<: *a_promise}
  - description: passes negated JavaScript
    vars: {answer: '{"n": 2}'}
    <<: &negated_JavaScript
      assert: [{"type": "not-javascript", "value": "JSON.parse(output).n === 1"}]
  - {description: fails negated JavaScript, vars: {answer: '{"n": 1}'}, <<: *negated_JavaScript}
  - {description: fails negated JavaScript, vars: {answer: 'prose'}, <<: *negated_JavaScript}
  - description: passes a template in code
    vars: {answer: 'yes'}
    <<: &a_template_in_code
      assert: [{"type": "javascript", "value": "output === '{{ wanted }}' && context.prompt === output"}]
  - {description: fails a template in code, vars: {answer: 'no'}, <<: *a_template_in_code}
  - description: passes require
    vars: {answer: 'a.md'}
    <<: &require
      assert: [{"type": "javascript", "value": "process.mainModule.require('node:path').extname(output) === '.md'"}]
  - {description: fails require, vars: {answer: 'a.txt'}, <<: *require}
  - description: passes a default export
    vars: {answer: 'yes'}
    <<: &a_default_export
      assert: [{"type": "javascript", "value": "file://default.mjs"}]
  - {description: fails a default export, vars: {answer: 'no'}, <<: *a_default_export}
  - description: passes a named export
    vars: {answer: 'abc'}
    <<: &a_named_export
      assert: [{"type": "javascript", "value": "file://checks.mjs:longEnough", "config": {"length": 3}}]
  - {description: fails a named export, vars: {answer: 'ab'}, <<: *a_named_export}
  - description: passes CommonJS
    vars: {answer: 'ab'}
    <<: &CommonJS
      assert: [{"type": "javascript", "value": "file://common.cjs"}]
  - {description: fails CommonJS, vars: {answer: 'ba'}, <<: *CommonJS}
  - description: passes a Python expression
    vars: {answer: '{"n": 1}'}
    <<: &a_Python_expression
      assert: [{"type": "python", "value": "json.loads(output)['n'] == 1"}]
  - {description: fails a Python expression, vars: {answer: '{"n": 2}'}, <<: *a_Python_expression}
  - {description: fails a Python expression, vars: {answer: 'prose'}, <<: *a_Python_expression}
  - description: passes a Python body
    vars: {answer: 'a'}
    <<: &a_Python_body
      assert: [{"type": "python", "value": "if 'a' in output:\n    return True\nreturn False\n"}]
  - {description: fails a Python body, vars: {answer: 'b'}, <<: *a_Python_body}
  - description: fails a Python body with no return
    vars: {answer: 'a'}
    <<: &a_Python_body_with_no_return
      assert: [{"type": "python", "value": "output == 'a'\n"}]
  - description: passes a Python text
    vars: {answer: 'True'}
    <<: &a_Python_text
      assert: [{"type": "python", "value": "output"}]
  - {description: passes a Python text, vars: {answer: '0.3'}, <<: *a_Python_text}
  - {description: passes a Python text, vars: {answer: '2 stars'}, <<: *a_Python_text}
  - {description: passes a Python text, vars: {answer: '{"pass": true, "score": 1, "reason": ""}'}, <<: *a_Python_text}
  - {description: fails a Python text, vars: {answer: 'FALSE'}, <<: *a_Python_text}
  - {description: fails a Python text, vars: {answer: '0'}, <<: *a_Python_text}
  - {description: fails a Python text, vars: {answer: 'maybe'}, <<: *a_Python_text}
  - {description: fails a Python text, vars: {answer: '{"pass": true}'}, <<: *a_Python_text}
  - description: passes a Python score
    vars: {answer: '0.5'}
    <<: &a_Python_score
      assert: [{"type": "python", "value": "float(output)", "threshold": 0.5}]
  - {description: fails a Python score, vars: {answer: '0.4'}, <<: *a_Python_score}
  - description: passes a Python result
    vars: {answer: '0.6'}
    <<: &a_Python_result
      assert: [{"type": "python", "value": "{'pass': True, 'score': float(output), 'reason': 'why'}", "threshold": 0.5}]
  - {description: fails a Python result, vars: {answer: '0.4'}, <<: *a_Python_result}
  - description: passes pass_
    vars: {answer: 'a'}
    <<: &pass_
      assert: [{"type": "python", "value": "{'pass_': output == 'a', 'score': 1, 'reason': 'why'}"}]
  - {description: fails pass_, vars: {answer: 'b'}, <<: *pass_}
  - description: fails a Python list
    vars: {answer: 'a'}
    <<: &a_Python_list
      assert: [{"type": "python", "value": "[True, 'why']"}]
  - description: passes negated Python
    vars: {answer: '1'}
    <<: &negated_Python
      assert: [{"type": "not-python", "value": "int(output) > 1"}]
  - {description: fails negated Python, vars: {answer: '2'}, <<: *negated_Python}
  - {description: fails negated Python, vars: {answer: 'x'}, <<: *negated_Python}
  - description: passes get_assert
    vars: {answer: 'yes'}
    <<: &get_assert
      assert: [{"type": "python", "value": "file://checks.py"}]
  - {description: fails get_assert, vars: {answer: 'no'}, <<: *get_assert}
  - description: passes a named Python function
    vars: {answer: 'abc'}
    <<: &a_named_Python_function
      assert: [{"type": "python", "value": "file://checks.py:long_enough", "config": {"length": 3}}]
  - {description: fails a named Python function, vars: {answer: 'ab'}, <<: *a_named_Python_function}
  - description: passes a transform before a text
    vars: {answer: 'ab'}
    <<: &a_transform_before_a_text
      options: {"transform": "output.toUpperCase()"}
      assert: [{"type": "equals", "value": "AB"}]
  - {description: fails a transform before a text, vars: {answer: 'abc'}, <<: *a_transform_before_a_text}
  - description: passes a transform in a file
    vars: {answer: 'a1'}
    <<: &a_transform_in_a_file
      assert: [{"type": "regex", "value": "^A\\d$", "transform": "file://checks.mjs:shout"}]
  - {description: fails a transform in a file, vars: {answer: 'ab'}, <<: *a_transform_in_a_file}
  - description: passes a Python transform
    vars: {answer: 'a:x'}
    <<: &a_Python_transform
      assert: [{"type": "icontains-any", "value": "X, y", "transform": "file://checks.py"}]
  - {description: fails a Python transform, vars: {answer: 'x:a'}, <<: *a_Python_transform}
  - {description: fails a Python transform, vars: {answer: 'x'}, <<: *a_Python_transform}
  - description: passes a path before Python
    vars: {answer: '{"tags": ["a"]}'}
    <<: &a_path_before_Python
      options: {"transform": "JSON.parse(output).tags"}
      assert: [{"type": "python", "value": "output[0] == 'a'"}]
  - {description: fails a path before Python, vars: {answer: '{"tags": ["b"]}'}, <<: *a_path_before_Python}
  - {description: fails a path before Python, vars: {answer: '{}'}, <<: *a_path_before_Python}
  - {description: fails a path before Python, vars: {answer: 'prose'}, <<: *a_path_before_Python}
  - description: passes two transforms
    vars: {answer: '{"a": "y", "b": "x"}'}
    <<: &two_transforms
      options: {"transform": "JSON.parse(output)"}
      assert: [{"type": "not-contains", "value": "x", "transform": "output.a"}]
  - {description: fails two transforms, vars: {answer: '{"a": "x"}'}, <<: *two_transforms}
  - {description: fails two transforms, vars: {answer: '{"b": "y"}'}, <<: *two_transforms}
  - description: passes a path before a grader of ours
    vars: {answer: '{"a": "color"}'}
    <<: &a_path_before_a_grader_of_ours
      assert: [{"type": "levenshtein", "value": "colour", "threshold": 1, "transform": "JSON.parse(output).a"}]
  - {description: fails a path before a grader of ours, vars: {answer: '{"a": "red"}'}, <<: *a_path_before_a_grader_of_ours}
  - description: passes a value before an object
    vars: {answer: '!{"n": 1}'}
    <<: &a_value_before_an_object
      assert: [{"type": "equals", "value": {"n": 1}, "transform": "output.slice(1)"}]
  - {description: fails a value before an object, vars: {answer: '!{"n": 2}'}, <<: *a_value_before_an_object}
  - description: passes not all
    vars: {answer: 'a'}
    <<: &not_all
      assert: [{"type": "not-contains-all", "value": ["a", "b"]}]
  - {description: fails not all, vars: {answer: 'ab'}, <<: *not_all}
  - description: passes not JSON
    vars: {answer: 'NaN'}
    <<: &not_JSON
      assert: [{"type": "not-is-json"}]
  - {description: fails not JSON, vars: {answer: '{}'}, <<: *not_JSON}
  - description: passes a weighted mean
    vars: {answer: 'a0.5'}
    <<: &a_weighted_mean
      threshold: 0.6
      assert: [{"type": "javascript", "value": "Number(output.slice(1))", "weight": 3}, {"type": "contains", "value": "a"}]
  - {description: passes a weighted mean, vars: {answer: 'b0.9'}, <<: *a_weighted_mean}
  - {description: fails a weighted mean, vars: {answer: 'a0.4'}, <<: *a_weighted_mean}
  - {description: fails a weighted mean, vars: {answer: 'b0.7'}, <<: *a_weighted_mean}
  - description: passes a set
    vars: {answer: 'a'}
    <<: &a_set
      assert: [{"type": "assert-set", "threshold": 0.5, "assert": [{"type": "python", "value": "'a' in output"}, {"type": "python", "value": "'b' in output"}]}]
  - {description: passes a set, vars: {answer: 'b'}, <<: *a_set}
  - {description: fails a set, vars: {answer: 'c'}, <<: *a_set}
  - description: passes no weight
    vars: {answer: 'a'}
    <<: &no_weight
      assert: [{"type": "javascript", "value": "false", "weight": 0}, {"type": "contains", "value": "a", "metric": "letters"}]
  - {description: fails no weight, vars: {answer: 'b'}, <<: *no_weight}
