- id: opening_hours
  prompt: When do you open?
  grader: contains
  expect: "9"

- id: refund_is_referred
  prompt: My book is damaged, and I want my money back.
  graders:
    - {grader: contains, expect: help@example.com}
    - {grader: not_contains, expect: will refund}
