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
