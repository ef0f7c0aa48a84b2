import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

// Calls a tool, and gives `answer` to whatever it asks. Listing first makes the SDK check the output.
export async function call({ url, key, tool, input, answer }) {
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
  const asked = [];
  const progress = [];
  client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
    asked.push(params.message);
    return { action: "accept", content: { answer } };
  });
  const requestInit = { headers: { authorization: `Bearer ${key}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit }));
  try {
    await client.listTools();
    const onprogress = ({ message }) => progress.push(message);
    const result = await client.callTool({ name: tool, arguments: input }, undefined, { onprogress });
    return { result, asked, progress };
  } finally {
    await client.close();
  }
}
