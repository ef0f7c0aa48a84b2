description: A writer redrafts until a critic is content, at most three times.
result: {text: "{{ state.drafts | last }}", rounds: "{{ state.drafts | length }}"}
triggers:
  - when: start
    steps:
      - {emit: write, value: There is no draft yet.}
  - when: write
    steps:
      - agent:
          instruct: Write the text that is asked for, and take the feedback into account.
          info: {feedback: "{{ value }}"}
          input: "{{ input }}"
        answer: true
      - append: {drafts: "{{ value }}"}
      - emit: review
  - when: review
    steps:
      - agent:
          instruct: Judge whether this draft does what the brief asks.
          info: {brief: "{{ input }}"}
          output: {fields: {good: bool, advice: "str: what to change"}}
      - if: "{{ not value.good and state.drafts | length < 3 }}"
        then:
          - emit: write
            value: {draft: "{{ state.drafts | last }}", advice: "{{ value.advice }}"}
