description: Sends a ticket to the right specialist, or to a person.
triggers:
  - when: start
    steps:
      - id: route
        agent:
          instruct: Say which team should answer this ticket.
          output: {fields: {team: billing|technical|other}}
      - match: "{{ value.team }}"
        cases:
          billing:
            - agent: {system: You answer billing questions., input: "{{ input }}"}
              answer: true
          technical:
            - agent: {system: You are a support engineer., input: "{{ input }}"}
              answer: true
        else:
          - wait: {kind: clarification, prompt: "Please answer this ticket: {{ input }}"}
      - set: {team: "{{ steps.route.team }}", reply: "{{ value }}"}
