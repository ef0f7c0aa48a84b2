// OpenAI's client for Node, which is told only where Perdure is.
import OpenAI from "openai";

const PARAMETERS = { type: "object", properties: { city: { type: "string" } } };
const forecast = ({ city }) => `MINUS-NINE in ${city}`;

/** `timeout` stands for the 300 s after which Node stops waiting for headers. */
export async function ask({ url, key, agent, timeout }) {
  const client = new OpenAI({ baseURL: url, apiKey: key, timeout });
  const messages = [{ role: "user", content: "Charge me." }];
  return (await client.chat.completions.create({ model: agent, messages })).choices[0].message.content;
}

export async function askWithTool({ url, key, agent, isChat, isStreamed }) {
  const client = new OpenAI({ baseURL: url, apiKey: key });
  if (isChat) {
    const weather = { name: "weather", parameters: PARAMETERS, parse: JSON.parse, function: forecast };
    const messages = [{ role: "user", content: "Weather?" }];
    const tools = [{ type: "function", function: weather }];
    return client.chat.completions.runTools({ model: agent, messages, tools, stream: isStreamed }).finalContent();
  }
  const tools = [{ type: "function", name: "weather", parameters: PARAMETERS }];
  const create = (body) =>
    isStreamed ? client.responses.stream(body).finalResponse() : client.responses.create(body);
  const first = await create({ model: agent, tools, input: "Weather?" });
  const input = first.output.map((call) => ({
    type: "function_call_output",
    call_id: call.call_id,
    output: forecast(JSON.parse(call.arguments)),
  }));
  return (await create({ model: agent, tools, input, previous_response_id: first.id })).output_text;
}
