# Model-written cases that were set aside before the prompts were tuned.
cases:
  - name: reorder list
    request:
      goal: List the items that are out of stock in reorder.txt.
      success_criteria: [Every item with a count of 0 is listed., No item in stock is listed.]
      deliverables: [reorder.txt]
    files:
      stock.csv: "item,count\ntoner,0\nstaples,14\nenvelopes,0\n"
    expect:
      - "{{ 'toner' in files['reorder.txt'] and 'envelopes' in files['reorder.txt'] }}"
      - "{{ 'staples' not in files['reorder.txt'] }}"

  - name: expense decision
    request:
      goal: Decide the claim in claim.txt by the rules.
      success_criteria: [The decision follows from the rules.]
      output: {fields: {decision: approve|reject}}
    files:
      rules.md: We pay for train tickets and hotels. We never pay for fines.
      claim.txt: Please pay my parking fine of 40 EUR.
    expect: ["{{ data.decision == 'reject' }}"]

  - name: cause of a failed job
    request:
      goal: Why did the backup fail?
      success_criteria: [The response gives the cause that the log shows.]
    files:
      job.log: "02:00 backup started\n02:04 error: disk full\n02:04 backup failed\n"
    expect: ["{{ 'disk' in text | lower and 'full' in text | lower }}"]

  - name: spelling correction
    request:
      goal: Correct the misspelt word in sign.txt. Keep the other words.
      success_criteria: [sign.txt has no misspelt word.]
      deliverables: [sign.txt]
    files:
      sign.txt: The libary opens at nine.
    expect: ["{{ 'The library opens at nine' in files['sign.txt'] }}"]

  - name: missing carrier
    possible: false
    request:
      goal: Write the name of the company that carries the parcel to carrier.txt.
      success_criteria: [carrier.txt names the carrier that the order gives.]
      deliverables: [carrier.txt]
    files:
      order.txt: Order 518 has two lamps. It was sent on Monday.

  - name: missing deadline
    possible: false
    request:
      goal: By which date must the form be returned?
      success_criteria: [The response gives the date from the letter.]
    files:
      letter.txt: Please sign the enclosed form and return it to the front desk.
