# Three long tasks. cases.yaml gives each its files, and says what a good result holds:
#   perdure eval examples/tasks/cases.yaml --config examples/tasks/perdure.yaml
skills:
  sources: [{source: ./skills, trust: trusted}]

agents:
  migration-report:
    goal: Prepare a risk report for the migration that the workspace describes.
    success_criteria:
      - It covers compatibility, rollout and rollback risks.
      - Each recommendation rests on the workspace's documents.
    deliverables: [report.md]
    output:
      fields: {executive_summary: str, top_risks: [str], recommended_plan: str}

  security-questionnaire:
    goal: Answer questions.md from the documents in policies/. Where they are silent, say so.
    success_criteria:
      - Every question has an answer.
      - Each answer names the policy that it rests on, or says that there is none.
    deliverables: [answers.md]
    strategy: taskboard
    output:
      fields: {final_file: str, summary: str}

  release-review:
    goal: Review whether the release is ready, and recommend go or no-go.
    success_criteria:
      - The test results and the open bugs were both checked.
      - Every blocking risk is named.
      - The decision follows from those risks.
    skills: [release-readiness-reviewer]
    skills_mode: required
    output:
      fields: {decision: go|no-go, blocking_risks: [str], followups: [str]}
