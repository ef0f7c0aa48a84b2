# A support agent that can refund an order, once an operator approves.
# It names no model, so Perdure takes one from the environment or runs a local one.
plugins: [shop]

agents:
  support:
    description: Answers a support ticket.
    system: >-
      You work in a shop's support team. The shop is open Monday to Saturday, 9:00 to 18:00.
      If a customer reports a double charge, refund the extra payment.
      Otherwise just answer the customer's message.
    actions: [refund]
    output:
      fields:
        summary: "str: what the customer wrote, in one sentence"
        risk: low|medium|high
        reply: "str: a short answer to the customer"
    limits: {max_turns: 4}
