# A sample, which tests none of your code.
defaults:
  # Better: `system_file: path/to/prompt.txt`, so that the cases test the prompt that production uses.
  system: >-
    You route support messages. Reply with JSON only, and no code fence:
    {"team": "billing", "shipping" or "account", "urgent": true or false}
cases:
  - id: double_charge_is_billing
    prompt: I was charged twice for my order.
    grader: contains
    expect: {team: billing}
  - id: reply_has_both_fields
    why: The ticket system rejects any other shape.
    prompt: My parcel has not arrived.
    grader: json_fields
    expect:
      required: [team, urgent]
      types: {team: str, urgent: bool}
