description: Splits a question up, researches the parts side by side, and writes one report.
triggers:
  - when: start
    steps:
      - id: outline
        agent:
          instruct: List up to three narrower questions that together answer this one.
          output: {fields: {questions: [str]}}
      - for_each: "{{ value.questions }}"
        concurrency: 3
        steps:
          - action: search
            arguments: {query: "{{ item }}"}
            retry: 2
            on_error: skip
          - agent:
              info: {sources: "{{ value }}"}
              instruct: Answer in two sentences, from the sources alone.
              input: "{{ item }}"
          - publish: {question: "{{ item }}", finding: "{{ value }}"}
      - agent:
          info: {findings: "{{ value }}"}
          instruct: Write a short report that answers the question.
          input: "{{ input }}"
        answer: true
      - set: {questions: "{{ steps.outline.questions }}", report: "{{ value }}"}
