plugins: [support_desk]
