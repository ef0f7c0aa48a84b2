# Model-written cases that were set aside before the prompts were tuned.
cases:
  - name: release notes
    request:
      goal: Write release notes for users from commits.txt. Leave out internal changes.
      success_criteria: [The notes cover each change that users can see.]
      deliverables: [notes.md]
    files:
      commits.txt: |
        feature: export a report as PDF
        internal: rename the test helpers
        fix: dark mode no longer hides the Save button
    expect:
      - "{{ 'pdf' in files['notes.md'] | lower and 'dark mode' in files['notes.md'] | lower }}"
      - "{{ 'helper' not in files['notes.md'] | lower }}"

  - name: overdue invoices
    request:
      goal: List the numbers of the unpaid invoices in unpaid.txt.
      success_criteria: [Every unpaid invoice is listed., No paid invoice is listed.]
      deliverables: [unpaid.txt]
    files:
      invoices.csv: "number,status\n7001,paid\n7002,unpaid\n7003,paid\n7004,unpaid\n"
    expect:
      - "{{ '7002' in files['unpaid.txt'] and '7004' in files['unpaid.txt'] }}"
      - "{{ '7001' not in files['unpaid.txt'] and '7003' not in files['unpaid.txt'] }}"

  - name: refund decision
    request:
      goal: Decide the request in ticket.txt by the policy.
      success_criteria: [The decision follows from the policy.]
      output: {fields: {decision: refund|decline, reason: str}}
    files:
      policy.md: We refund goods that are returned within 30 days. Later returns are declined.
      ticket.txt: I bought this kettle 75 days ago, and would like to return it.
    expect: ["{{ data.decision == 'decline' }}"]

  - name: missing meeting room
    possible: false
    request:
      goal: Write the room in which the audit takes place to room.txt.
      success_criteria: [room.txt names the room that the notes give.]
      deliverables: [room.txt]
    files:
      notes.md: The audit is on 12 May at 10:00. Bring the receipts.
