# A support chat. It names no model, so Perdure takes one from the environment or runs a local one.
plugins: [helpdesk]

cors:
  origins: ["${CHAT_ORIGIN}"]

agents:
  triage:
    description: Answers questions about shipping, returns and accounts.
    system: >-
      You are a shop's support assistant. Answer from the help pages, briefly and in plain text.
      If they do not say, tell the customer so. Hand anything about invoices, charges or refunds
      over to billing.
    workspace: help
    retrieve: {limit: 2}
    handoffs: [billing]
    guards:
      input: [hide_phone_numbers]
      output: [hide_phone_numbers]
    limits: {max_turns: 6}

  billing:
    description: Looks up the customer's invoices, and refunds them.
    system: >-
      You work in a shop's billing team. Answer briefly and in plain text. Look the invoices up
      before you refund one. The customer is asked to confirm each refund, so do not ask yourself.
      Hand anything that is not about billing back to triage.
    actions: [list_invoices, refund_invoice, ask_user]
    handoffs: [triage]
    guards:
      input: [hide_phone_numbers]
      output: [hide_phone_numbers]
