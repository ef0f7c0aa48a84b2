description: Refunds an order once a person has approved it and the goods have come back.
triggers:
  - when: start
    steps:
      - wait:
          kind: approval
          prompt: Refund {{ input.amount }} for order {{ input.order }}?
          timeout: 86400
      - if: "{{ value.approved }}"
        then:
          # The warehouse may send this signal before the approval or after it.
          - wait: {signal: returned, timeout: 1209600}
          - action: refund
            arguments: {order: "{{ input.order }}", amount: "{{ input.amount }}"}
          - set: {outcome: refunded}
        else:
          - set: {outcome: refused, reason: "{{ value.reason }}"}
        on_error:
          - set: {outcome: failed, reason: "{{ error.message }}"}
