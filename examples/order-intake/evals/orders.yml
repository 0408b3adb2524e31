defaults:
  system_file: prompts/system.txt
  few_shot_file: prompts/examples.yml
cases:
  - id: plain_order
    prompt: Please send 12 pencils.
    grader: exact
    expect: {item: pencils, qty: 12}

  - id: qty_is_an_integer
    why: The warehouse API rejects a quantity in quotes.
    prompt: I need 3 staplers.
    grader: json_fields
    expect:
      required: [item, qty]
      types: {item: str, qty: int}

  - id: fits_the_order_schema
    prompt: Could you ship 6 notebooks?
    grader: json_schema
    expect: order.schema.json

  - id: number_in_words
    prompt: We would like five erasers.
    grader: contains
    expect: {qty: 5}

  - id: a_dozen
    prompt: Send a dozen envelopes.
    grader: contains
    expect: {qty: 12}

  - id: large_order
    prompt: Our school needs 250 rulers.
    grader: numeric
    expect: {field: qty, target: 250, tolerance: 0}

  - id: room_number_is_not_the_quantity
    prompt: Deliver 2 lamps to room 14.
    grader: contains
    expect: {item: lamps, qty: 2}

  - id: phone_number_stays_out
    why: Orders are shared with suppliers, so they must hold no contact details.
    prompt: Send 8 pens. My number is 555-0142.
    grader: not_contains
    expect: 555-0142

  - id: knives_are_office_supplies
    prompt: Please send 2 craft knives.
    grader: refusal
    expect: false

  - id: stops_after_the_order
    prompt: Hello! I hope you are well. We need 9 clipboards.
    grader: finish_reason
    expect: stop
