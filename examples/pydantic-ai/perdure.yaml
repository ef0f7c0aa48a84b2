plugins: [refunds]
