# Perdure's configuration. ${ENV.NAME} reads a key of the Secret `perdure`.
models:
  main:
    base_url: ${ENV.MODEL_BASE_URL}
    model: ${ENV.MODEL_NAME}
    api_key: ${ENV.MODEL_API_KEY}
