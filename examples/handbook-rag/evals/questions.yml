- id: vacation_days
  prompt: How many vacation days do I get?
  graders:
    - {grader: contains, field: answer, expect: "25"}
    - {grader: recall, field: document_ids, expect: [vacation], k: 2, threshold: 1}

- id: meal_limit
  prompt: What is the limit for meals during travel?
  graders:
    - {grader: contains, field: answer, expect: "40"}
    - {grader: recall, field: document_ids, expect: [expenses], k: 2, threshold: 1}
