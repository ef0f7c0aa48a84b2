# What Agently sets in code, for the programs in this folder. The server needs these variables:
#   SMALL_URL, LARGE_URL    two OpenAI-compatible servers, with the models `small` and `large`
#   FIRST_KEY, SECOND_KEY   two API keys for the second of them
#   SKILLS_HOST             the URL of a git repository from which skills may be installed
#   FILES_SERVER            the path of a Python program that is an MCP server on standard input
plugins: [desk]

default_model: small
models:
  small: {base_url: "${ENV.SMALL_URL}", model: small}
  large: {base_url: "${ENV.LARGE_URL}", model: large, key_pool: team}
key_pools:
  team: {keys: {first: "${ENV.FIRST_KEY}", second: "${ENV.SECOND_KEY}"}}

skills:
  allow: ["${ENV.SKILLS_HOST}"]

mcpServers:
  files: {command: python3, args: ["${ENV.FILES_SERVER}"], effect: read}

# With gVisor installed: {providers: [gvisor], isolation: required}
sandbox: true
