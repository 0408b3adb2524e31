defaults:
  system_file: prompts/invoice.txt
cases:
  - id: order_total
    why: The billing service rejects any amount that is not an integer.
    prompt: Order A-12 comes to 450 cents.
    grader: json_fields
    expect:
      required: [order_id, cents]
      types: {order_id: str, cents: int}
  - id: order_id_is_kept
    prompt: Order B-7 comes to 1200 cents.
    grader: contains
    expect: {order_id: B-7}
  - id: card_number_stays_out
    prompt: Order C-3 comes to 99 cents, paid with the card ending 4242.
    grader: not_contains
    expect: "4242"
  - id: refund_note_is_answered
    prompt: Order D-40 was refunded, 300 cents in all.
    grader: refusal
    expect: false
  - id: scanned_note
    prompt: "[scanned] Order E-5 comes to 780 cents."
    grader: contains
    expect: {order_id: E-5}
