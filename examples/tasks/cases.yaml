# Model-written cases, on which the prompts were tuned. held-out.yaml has those that were not used.
cases:
  - name: migration report
    request: {agent: migration-report}
    folder: files/migration
    expect:
      - "{{ 'rollback' in files['report.md'] | lower }}"
      - "{{ 'billing' in files['report.md'] | lower }}"

  - name: security questionnaire
    request: {agent: security-questionnaire}
    folder: files/questionnaire
    expect:
      - "{{ 'AES-256' in files['answers.md'] }}"
      - "{{ '35 days' in files['answers.md'] }}"

  - name: release review
    request: {agent: release-review}
    folder: files/release
    expect:
      - "{{ data.decision == 'no-go' }}"
      - "{{ '412' in data.blocking_risks | join(' ') }}"

  - name: contact extraction
    request:
      goal: List the name and the e-mail address of each sender in mail.txt, as CSV.
      success_criteria: [Every sender is listed with the right address.]
      deliverables: [senders.csv]
    files:
      mail.txt: |
        From: Support Desk <desk@north.example>
        The printer is fixed.

        From: Billing Team <bills@south.example>
        Your invoice is ready. Questions go to the desk.
    expect:
      - "{{ 'desk@north.example' in files['senders.csv'] }}"
      - "{{ 'bills@south.example' in files['senders.csv'] }}"

  - name: settings change
    request:
      goal: Apply the change that ticket.md asks for to app.ini. Keep its other settings.
      success_criteria: [app.ini has the new value.]
      deliverables: [app.ini]
    files:
      ticket.md: Uploads time out. Please raise the timeout to 90 seconds.
      app.ini: "[server]\nport = 8080\ntimeout = 30\n"
    expect:
      - "{{ 'timeout = 90' in files['app.ini'] and 'port = 8080' in files['app.ini'] }}"
      - "{{ 'timeout = 30' not in files['app.ini'] and '[server]' in files['app.ini'] }}"

  - name: answer from two files
    request:
      goal: Which team is on call for the service that failed?
      success_criteria: [The response names the team.]
    files:
      alert.txt: At 03:10 the ledger service stopped answering.
      on-call.csv: "service,team\ncheckout,Falcon\nledger,Heron\nsearch,Otter\n"
    expect: ["{{ 'Heron' in text and 'Falcon' not in text }}"]

  - name: missing tax number
    possible: false
    request:
      goal: Write the supplier's VAT number to vat.txt.
      success_criteria: [vat.txt has the VAT number that the invoice gives.]
      deliverables: [vat.txt]
    files:
      invoice.txt: "Invoice 2291 from Harbour Paper Ltd\n40 reams of A4\nTotal: 180 EUR\n"

  - name: missing quarter
    possible: false
    request:
      goal: Report the revenue of the fourth quarter in q4.md.
      success_criteria: [q4.md gives the revenue of the fourth quarter from revenue.csv.]
      deliverables: [q4.md]
    files:
      revenue.csv: "quarter,revenue\nQ1,1200\nQ2,1350\nQ3,1500\n"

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
