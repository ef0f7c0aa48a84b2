plugins: [invoices, bank]
