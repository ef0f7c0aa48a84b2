workflow: pay_invoices
input:
  - {number: N1, text: Pay Acme the sum of 120 dollars for printer paper.}
  - {number: N2, text: Pay Globex the sum of 12000 dollars for a new roof.}
